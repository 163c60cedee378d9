"""Passes over stages, before there are loops."""
