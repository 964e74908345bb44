"""The softmax loss, which unlike the others couples several predictions of a row."""

from collections.abc import Sequence
from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from cvxchoquet._cvxpy.trees import hinted
from cvxchoquet._input.types import Floats, Ints
from cvxchoquet._modeling.losses.base import checked, weighted_sum
from cvxchoquet._modeling.losses.checked import RowLoss
from cvxchoquet._modeling.losses.standard import LogisticLoss


@dataclass(frozen=True, eq=False)
class SoftmaxLoss(RowLoss):
    """Marks a softmax loss. `argument` stacks the logits of the classes, a vector for each.

    `loss` is the mean logistic loss of each class against the rest. It gives only the scales.
    """

    y: Ints
    weights: Floats


def softmax_term(logits: Sequence[cp.Expression], y: Ints, weights: Floats | None) -> cp.Expression:
    """``sum_i w_i (log(sum_c exp(z_ci)) - z_(y_i)i)``, for the logits z_c of each class c."""
    stacked, is_true = cp.vstack(logits), np.arange(len(logits))[:, None] == y
    losses = cp.log_sum_exp(stacked, axis=0) - cp.sum(cp.multiply(1.0 * is_true, stacked), axis=0)
    each = np.ones(y.size) if weights is None else weights
    rest = checked(
        LogisticLoss(), 2.0 * is_true.ravel() - 1, np.tile(each / len(logits), len(logits))
    )
    return hinted(weighted_sum(losses, weights), SoftmaxLoss(stacked, rest, y, each))
