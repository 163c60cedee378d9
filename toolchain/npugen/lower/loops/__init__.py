"""Passes that build and arrange scalar loops."""
