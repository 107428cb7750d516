"""What `bench`, `profile` and `explain` find out. It needs only the runtime."""
