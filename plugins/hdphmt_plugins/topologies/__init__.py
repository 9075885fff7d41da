"""Tree topologies."""
