"""From marked loops to explicit vector code, and the peepholes on that code."""
