"""Denoising, deblurring and inpainting. `pipeline` shows a picture's whole way."""
