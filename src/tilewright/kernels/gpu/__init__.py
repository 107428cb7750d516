"""Generators for every GPU. What differs between vendors comes from `GpuMachine`."""
