"""Forward and backward passes in PyTorch, beside its own operators."""
