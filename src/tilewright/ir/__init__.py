"""What a graph is made of: the primitives, the builder that folds them, and the data of constants."""
