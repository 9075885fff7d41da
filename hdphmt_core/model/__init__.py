"""The model: forests, data, the HDP, belief propagation and chains."""
