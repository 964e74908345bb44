"""Capacities as CVXPY expressions: the variable, losses, penalties and constraints."""
