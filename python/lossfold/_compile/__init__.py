"""Describes a call as plain data, generates the C++ for its kernels, and compiles and caches that."""
