"""Passes over the graph, a pass a file."""
