"""Readers of model formats. Each builds a graph out of primitives."""
