"""Find, recognise and replace the files that users name, without importing the compiler."""
