"""Back ends: kernel IR to machine code."""
