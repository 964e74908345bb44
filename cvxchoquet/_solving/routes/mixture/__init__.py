"""Column generation for a monotone 2-additive capacity on many criteria.

The integral of such a capacity is a non-negative combination, or mixture, of the atoms x_i,
min(x_i, x_j) and max(x_i, x_j). In this package "atom" means one of these, and not a CVXPY atom.
The optimal mixture is usually sparse, so the problem is solved on a working set of atoms. The
reduced costs of all atoms, which are the derivatives of the Lagrangian in their weights, show which
atoms to add and bound the gap.
"""
