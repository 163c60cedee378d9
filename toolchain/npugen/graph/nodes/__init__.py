"""What each node type means: the tables, and the two ways to read their formulas.

A formula run on NumPy arrays computes the node. Run on `symbolic` tensors, it records the node,
which gives the shapes of its results and the makings of an operator's formula.
"""
