"""Repeated fits of one model: hyperparameter search by cross-validation, and the bootstrap."""
