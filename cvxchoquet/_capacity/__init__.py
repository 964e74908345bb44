"""Capacities (set functions) with numerical values. This package does not import CVXPY.

Notation used throughout:

- N is the set of the d criteria, which are numbered 0..d-1 by *position*.
- ``mu(S)`` is the *value* of a subset S, and ``m(S)`` its Möbius *mass*, so that
  ``mu(S) = sum_{T <= S} m(T)``, where ``T <= S`` means that T is a subset of S.
- The *gain* of criterion i at S is its marginal contribution ``mu(S + i) - mu(S)``.
- The *difference* with respect to a group G, at a *context* S that is disjoint from G, is the
  discrete derivative ``sum_{T <= G} (-1)^(|G| - |T|) mu(S + T)``.
- In *binary order*, a subset's index is its bit mask: bit i stands for criterion i.
  *Cardinality order* sorts subsets by size, and lexicographically within a size.
"""
