"""Tilewright compiles trained models into fused native kernels, and runs them."""
