"""The stage that denoises with groups of similar patches (non-local Bayes)."""
