"""Samplers and other learners."""
