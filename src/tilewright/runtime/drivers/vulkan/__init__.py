"""Any Vulkan adapter, through `wgpu`: docs/vulkan.md."""
