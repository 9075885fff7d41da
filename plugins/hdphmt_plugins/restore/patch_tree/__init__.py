"""The stage that denoises with a hidden Markov tree of patches, and its learning."""
