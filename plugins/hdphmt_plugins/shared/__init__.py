"""Mathematics that several families of plugins need. It imports only the core."""
