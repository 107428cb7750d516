"""Any Vulkan adapter, through `wgpu`: docs/gpu-internals.md."""
