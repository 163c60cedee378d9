"""A build as functions of JAX's arrays."""
