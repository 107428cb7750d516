"""AMD GPUs through HIP. Most of the driver is in `cuda_hip`."""
