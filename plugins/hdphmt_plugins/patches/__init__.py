"""The default denoiser: a hidden Markov tree of patches, and groups of similar patches."""
