"""Rewrites of expressions that every schedule gets."""
