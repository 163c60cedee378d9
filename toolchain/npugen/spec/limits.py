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
STATEMENTS = 2000
# Each column is compiled by itself, so this bounds the columns times the formula's characters.
TABLE_CHARACTERS = 2_000_000
EXPRESSION_DEPTH = 100
# Operations, were each repeated value written out: `x ** 4` holds `x` four times.
STAGE_OPERATIONS = 1_000_000
SIZE_OPERATIONS = 2000
# Indices that are in scope at once: those of a stage and of its nested reductions.
INDICES = 30
# Calls of a `def` or of an operator inside each other, and calls of a `def` in one statement.
CALL_DEPTH = 16
CALLS = 10_000
