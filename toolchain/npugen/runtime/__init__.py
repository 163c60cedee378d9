"""Loads a build and calls its kernels. Needs no compiler and no specs."""
