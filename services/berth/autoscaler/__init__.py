"""Decides the size of each node group: which nodes to buy, and which to drain and remove."""
