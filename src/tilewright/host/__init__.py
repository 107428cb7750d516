"""The host program: buffers, their arena, and command buffers."""
