"""The softmax loss as a NumPy function of the stacked unknowns x.

Let class c have the logits ``M_c' x + constant``, the probabilities p_c and the indicator y_c, and
let w be the rows' weights. With ``Z = sum_c M_c diag(p_c)``, the gradient and the Hessian are

    sum_c M_c (w (p_c - y_c)),      sum_c M_c diag(w p_c) M_c' - Z diag(w) Z'.

Each M_c is formed only for the unknowns on which that class depends.
"""

import copy
from collections.abc import Iterator
from typing import Any, Self, cast

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from scipy.special import log_softmax

from cvxchoquet._capacity.operators import row_blocks
from cvxchoquet._cvxpy.trees import hint_of
from cvxchoquet._cvxpy.values import Layout
from cvxchoquet._input.types import Bools, Floats
from cvxchoquet._modeling.losses.softmax import SoftmaxLoss
from cvxchoquet._solving.prepare.loss_term import AffineRows, RowBlock, StackedLoss, hessian_sample


class ClassRows(AffineRows):
    """The logits of all classes, one class after the other. It gives products, but no blocks.

    Attributes
    ----------
    classes
        For each class, its own rows, and the indices of their unknowns in x.
    """

    def __init__(self, stacked: Any, layout: Layout) -> None:
        self.size, self._layout, self.is_sparse, self.classes = stacked.size, layout, False, []
        for logits in stacked.args:
            own, indices = Layout(logits.variables()), np.arange(layout.size)
            places = np.concatenate(
                [indices[:0], *(indices[layout.places[key]] for key in own.places)]
            )
            self.classes.append((AffineRows(logits, own), places))
        self.maps = [part for rows, _ in self.classes for part in rows.maps]
        self.constant = np.concatenate([np.zeros(r.size) + r.constant for r, _ in self.classes])

    def times(self, x: Floats, stride: int = 1) -> Floats:
        return np.concatenate([rows.times(x[places]) for rows, places in self.classes])[::stride]

    def adjoint(self, values: Floats) -> Floats:
        found, parts = np.zeros(self._layout.size), np.split(values, len(self.classes))
        for (rows, places), own in zip(self.classes, parts, strict=True):
            found[places] += rows.adjoint(own)
        return found


class StackedSoftmax(StackedLoss):
    """Its value and gradient always come from all rows. Only its Hessian may be sampled."""

    rows: ClassRows
    is_surrogate = False

    def blocks(self, x: Floats, stride: int, sampled: int, curvature: bool) -> Iterator[RowBlock]:
        weights = self.weight * self.hint.weights
        losses, residuals, probabilities = self.derivatives(x)
        gradient = self.rows.adjoint((weights * residuals).ravel())
        yield RowBlock(gradient[:, None], float(weights @ losses), np.ones(1), 0.0)
        if curvature:
            yield from self._hessian_blocks(
                weights, probabilities, sampled or weights.size // stride
            )

    def derivatives(self, x: Floats) -> tuple[Floats, Floats, Floats]:
        """Each row's loss, its gradient in the logits, and the probabilities, classes by rows."""
        logits = self.rows.at(x).reshape(len(self.rows.classes), -1)
        is_true = np.arange(len(logits))[:, None] == self.hint.y
        if self.is_surrogate:
            centered, uniform = logits - logits.mean(axis=0), np.full(logits.shape, 1 / len(logits))
            losses = np.sum(centered * (uniform * centered / 2 - is_true), axis=0)
            return losses, uniform * (1 + centered) - is_true, uniform
        logs = log_softmax(logits, axis=0)
        probabilities = np.exp(logs)
        return -logs.T[is_true.T], probabilities - is_true, probabilities

    def surrogate(self, fraction: float = 1.0, counted: Bools | None = None) -> Self:
        """The second-order expansion at equal logits."""
        other = copy.copy(self)
        other.is_surrogate = True
        return other

    @property
    def hint(self) -> SoftmaxLoss:
        return cast(SoftmaxLoss, hint_of(self.summand.expression))

    def _rows_of(self, predictions: cp.Expression, layout: Layout) -> ClassRows:
        self._unknowns = layout.size
        return ClassRows(predictions, layout)

    def _hessian_blocks(self, weights: Floats, p: Floats, count: int) -> Iterator[RowBlock]:
        classes, curvatures = self.rows.classes, weights * p * (1 - p)

        def leverages(totals: Floats) -> Floats:
            pairs = zip(classes, curvatures, strict=True)
            summed = sum(own * rows.sampling_leverages(own) for (rows, _), own in pairs)
            return np.asarray(summed / np.maximum(totals, np.finfo(float).tiny))

        sample, probabilities = hessian_sample(curvatures.sum(axis=0), count, leverages)
        for chunk in row_blocks(sample.size, self._unknowns, False):
            chosen, factors = sample[chunk], weights[sample[chunk]] / probabilities[chunk]
            mixed, zero = np.zeros((self._unknowns, chosen.size)), np.zeros(chosen.size)
            for (rows, places), own in zip(classes, p[:, chosen], strict=True):
                parts = (block for _, block in rows.blocks_of(chosen))
                design = np.hstack([b.toarray() if sp.issparse(b) else b for b in parts])
                mixed[places] += design * own
                yield RowBlock(design, 0.0, zero, factors * own, places)
            yield RowBlock(mixed, 0.0, zero, -factors)
