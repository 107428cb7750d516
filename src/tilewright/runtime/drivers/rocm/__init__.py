"""AMD GPUs through HIP, whose calls mirror CUDA's, so that the two drivers share most code: docs/rocm.md."""
