"""The papers' generative model of pictures."""
