"""Experiments from config files: plan the cells, run those that are missing, report."""
