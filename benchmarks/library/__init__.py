"""The operators of `ops/` in which order matters, beside PyTorch, SciPy and Numba."""
