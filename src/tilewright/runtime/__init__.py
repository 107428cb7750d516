"""Loading and running compiled models. Imports nothing of the compiler."""
