"""Linear operators: blur, masks and subsampling."""
