"""What commands find out about a model and its outputs. It needs only the runtime."""
