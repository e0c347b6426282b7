"""Kernel functions, kernel matrices and Gaussian processes."""
