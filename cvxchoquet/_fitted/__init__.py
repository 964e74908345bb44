"""A fitted model as numbers. It predicts, explains and is stored without CVXPY."""
