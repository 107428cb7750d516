"""The PTX interpreter behind the cuda-sim device."""
