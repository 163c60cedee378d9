"""Reverse-mode differentiation, from one operator's spec to that of its gradient."""
