"""The code that depends on CVXPY's undocumented internals.

The upper bound on CVXPY's version exists because of this package.
"""
