"""What the LLVM-based targets share."""
