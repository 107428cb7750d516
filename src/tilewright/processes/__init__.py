"""This process and its helpers: cores, workers, forks, and the cycle collector."""
