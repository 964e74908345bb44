"""Losses: what a row costs, and the terms that sum it over rows."""

# Pickles name these functions by this module.
from cvxchoquet._modeling.losses.terms import (
    absolute_error,
    logistic_loss,
    ranking_loss,
    squared_error,
)

__all__ = ["absolute_error", "logistic_loss", "ranking_loss", "squared_error"]
