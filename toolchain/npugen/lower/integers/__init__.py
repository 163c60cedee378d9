"""Reasoning about subscripts and sizes."""
