"""The papers' denoiser: the posterior mean of a tree of wavelet coefficients."""
