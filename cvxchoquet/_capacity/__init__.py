"""Set functions as numbers. NumPy and SciPy only."""
