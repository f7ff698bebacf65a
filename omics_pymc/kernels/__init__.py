"""What both models' numba kernels are made of, and their way into a PyTensor graph."""
