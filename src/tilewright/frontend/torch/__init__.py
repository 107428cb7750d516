"""The PyTorch front end: graphs of ATen ops, as `torch.export` and AOTAutograd trace them."""
