"""`Problem`, and the only calls to a solver."""
