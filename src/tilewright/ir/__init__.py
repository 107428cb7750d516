"""The dialects, and the builder and reference semantics of the graph."""
