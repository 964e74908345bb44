"""All that rests on CVXPY's undocumented parts. Its version bound is for this folder's sake."""
