"""A model predicts by its own blocks and link, whatever an edit made of its loss."""

from typing import Any

import cvxpy as cp
import numpy as np

from cvxchoquet._cvxpy.values import value_of
from cvxchoquet._errors import warn
from cvxchoquet._estimators.data_term import DataTerm, row_losses
from cvxchoquet._estimators.predictor import Predictor
from cvxchoquet._input.arguments import listing
from cvxchoquet._modeling.losses.base import Loss
from cvxchoquet._modeling.losses.checked import RowLoss

# Two expressions of the same predictions differ by less than this share of the largest.
_ROUNDING = 1e-9


def warn_of_swapped_loss(
    term: cp.Expression | None, own: DataTerm[Any], predictor: Predictor
) -> None:
    """`term` stands where the estimator put `own`, and has been solved."""
    term = cp.Constant(0.0) if term is None else term
    if own.is_part_of(term):
        return
    original, losses = own.row_loss, row_losses(term)
    known = {v.id for v in [*predictor.unknowns, *predictor.variables.values()]}
    foreign = [v.name() for v in term.variables() if v.id not in known]
    if foreign:
        warn(
            f"The term 'loss' has the variables {listing(foreign)}, which are no part of the "
            "model. Its predictions leave them out."
        )
    elif predictor.averages_bands(term) or any(_differ(loss, original) for loss in losses):
        warn(
            "The term 'loss' fits other predictions than the model makes. Pass the loss to the "
            "estimator, or write it in terms of problem.prediction(X)."
        )
    if (set(map(_link, losses)) or {Loss.inverse_link}) != {_link(original)}:
        warn(
            "The term 'loss' seems to have another link than the estimator's own loss, which "
            "predict applies. Pass the loss to the estimator instead."
        )


def _link(loss: RowLoss) -> object:
    return type(loss.loss.methods).inverse_link


def _differ(loss: RowLoss, original: RowLoss) -> bool:
    """Whether the same targets get other predictions, as from rows that were not scaled."""
    if not np.array_equal(loss.loss.y, original.loss.y):
        return False
    if {v.id for v in loss.argument.variables()} - {v.id for v in original.argument.variables()}:
        return False  # the classifier's capacity, which stands for another value in a term
    found, expected = value_of(loss.argument), value_of(original.argument)
    return bool(np.abs(found - expected).max() > _ROUNDING * np.abs(expected).max())
