"""The pass that uses a plane's neighbours in depth and time."""
