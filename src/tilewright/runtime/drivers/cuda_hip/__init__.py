"""What the drivers for CUDA and ROCm share. HIP mirrors CUDA's driver API, so calls go by CUDA's names."""
