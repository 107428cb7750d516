"""What a graph is made of: primitives, the builder, and the reference that says what they compute."""
