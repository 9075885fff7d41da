"""Noise: one `record` of it, the `models` that users name, and how it is measured."""
