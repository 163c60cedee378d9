"""The passes that every kernel needs, whatever its schedule."""
