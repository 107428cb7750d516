"""Real architectures as ONNX files with dynamic axes. `python benchmarks/zoo --help` says more."""
