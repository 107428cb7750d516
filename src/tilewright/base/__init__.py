"""What the compiler and the runtime share: errors, element types and symbolic integers."""
