"""Noise models, and the measurements that they are estimated from."""
