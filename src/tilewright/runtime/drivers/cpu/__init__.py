"""The CPU driver and its native thread pool."""
