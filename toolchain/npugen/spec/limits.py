"""Bounds on a spec. They lie far above real use, and keep a bad file from stalling a build."""

FILE_BYTES = 4 * 2**20
# In one document, with its aliases expanded.
VALUES = 100_000
CHARACTERS = 4 * 2**20
NESTING = 32

NAME_CHARACTERS = 128
RANK = 16
COLUMNS = 4096
FORMULA_CHARACTERS = 200_000
EXPRESSION_DEPTH = 100
# Indices that are in scope at once: those of a stage and of its nested reductions.
INDICES = 30
