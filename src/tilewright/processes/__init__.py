"""Python's processes: workers, forks, and the cycle collector."""
