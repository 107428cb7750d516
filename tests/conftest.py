import os

# Before any fixture or child process compiles: tests leave the user's kernel cache alone.
os.environ["TILEWRIGHT_CACHE"] = "off"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime would report to its maker once imported.
