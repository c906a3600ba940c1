"""The PyTorch side of bench/compare. bench/README.md has the protocol and the models."""
