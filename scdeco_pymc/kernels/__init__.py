"""Numba kernels. Each works on arrays with one entry per cell, in loops that vectorise."""
