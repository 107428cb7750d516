"""A model as an object file, weights and C sources, which run with no Python. See docs/export.md."""
