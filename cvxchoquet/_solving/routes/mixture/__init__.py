"""Many criteria at k=2, on a working set.

A monotone 2-additive capacity is a non-negative mixture of atoms: x_i, min(x_i, x_j) and
max(x_i, x_j). The optimal mixture is sparse, and the slopes of all atoms certify it.
"""
