"""Runs losses on the arrays of NumPy, CuPy and other libraries, without PyTorch."""
