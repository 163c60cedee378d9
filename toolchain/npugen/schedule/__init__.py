"""The transformations that a schedule is made of. They check and rewrite, and never decide."""
