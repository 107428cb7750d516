"""Passes over the graph, each in a file named with a verb, what they share, and the interpreter."""
