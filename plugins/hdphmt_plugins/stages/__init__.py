"""Stages of a denoiser."""
