"""The loop IR, and what can be known of it."""
