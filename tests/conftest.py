import os

# Before any fixture or child process compiles: tests leave the user's kernel cache alone.
os.environ["TILEWRIGHT_CACHE"] = "off"
