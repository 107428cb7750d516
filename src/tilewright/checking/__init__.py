"""Compare a compiled model with the reference interpreter, kernel by kernel."""
