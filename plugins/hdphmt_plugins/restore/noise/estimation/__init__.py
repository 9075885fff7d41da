"""Measuring noise: blocks, their floors, and regressions that were fitted to simulated noise."""
