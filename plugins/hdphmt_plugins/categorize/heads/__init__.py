"""Heads of a categorizer."""
