"""Integer arithmetic: polynomials, intervals and the prover."""
