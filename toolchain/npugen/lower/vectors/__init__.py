"""Passes that choose vector loops and threads, and write them out."""
