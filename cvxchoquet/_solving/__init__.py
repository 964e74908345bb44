"""`Problem`, and all code that calls a solver.

A solve has three stages: `prepare` splits and scales the objective, one of the `routes` finds an
optimum, and `verify` checks it and breaks ties. Below them, `conic` solves one compiled program.

These terms are used throughout:

- The gap is the duality gap: an upper bound on how far the objective is above the optimum. It is
  relative unless stated otherwise. An answer is certified if its gap is at most `GAP_TOLERANCE`.
- The size of a variable is the magnitude of its entries. The attribute ``size`` is their number, as
  in NumPy.
- The unknowns are the scalar entries of the variables.
- A row is an observation in a loss, or a scalar constraint in a conic program.
- The rest is the part of the objective that goes to the solver as a CVXPY expression, because the
  package does not compute its derivatives.
- The reducible loss is an estimate of how much a fit can lower a loss. Gaps are relative to it.
- The spread of inputs or predictions is their standard deviation over the rows, or an estimate.
"""
