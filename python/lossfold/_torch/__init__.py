"""The losses as PyTorch's operations."""
