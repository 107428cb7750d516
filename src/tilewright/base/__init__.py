"""The terms that the compiler and the runtime share: errors, types, sizes, and the records of a program."""
