"""Which schedule to ask for. Strategies decide, and rewrite only through transformations."""
