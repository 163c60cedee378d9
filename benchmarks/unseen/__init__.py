"""Operators that were written after the compiler, and that it was not tuned on."""
