"""The denoising task, and the driver that takes a stack through it."""
