"""Kernel IR to WGSL."""
