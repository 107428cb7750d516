"""From fused groups to kernels: select schedules, encode weights, and generate and build code."""
