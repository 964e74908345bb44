"""The Gaussian prior of one feature's effect, as a sum of basis functions (modes) on an axis.

In this module, `shares` are weights as fractions of the total weight of the training rows.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from cvxchoquet._capacity.k_ary import Axis, Points
from cvxchoquet._estimators.additive.tuning import TUNING
from cvxchoquet._fitted.ties import mid_ranks, tie_groups
from cvxchoquet._input.table_schema import Schema
from cvxchoquet._input.types import Floats, Ints
from cvxchoquet._modeling.losses.checked import quantile_of

# A fitted effect whose total variation is below this is rounding error.
_MIN_VARIATION = 1e-9
# The most distinct values from which the modes of a feature are computed.
_MAX_VALUES = 10_000


class Modes(NamedTuple):
    """Functions on an axis, each with mean 0 over the training rows.

    With independent standard normal z, ``values @ z`` is a draw from the prior of the effect.

    Attributes
    ----------
    values : shape (axis.size, n_modes)
        Each mode at each grid position.
    variances : shape (n_modes,)
        Each mode's variance over the training rows. A constant feature has one mode, which is 0.
    decays : shape (n_modes,)
        For the modes of a Brownian motion, each variance relative to the first. Otherwise 1.
    """

    axis: Axis
    values: Floats
    variances: Floats
    decays: Floats


class Feature(ABC):
    """One column of X, summarized from the training rows."""

    @abstractmethod
    def linear(self) -> Modes:
        """The modes of the feature's linear term."""

    @abstractmethod
    def smooth(self, knots: int, order: int) -> Modes:
        """The modes for a table of this order and at most so many knots, by descending variance.

        The variances sum to 1, or to less for a feature that is nearly constant.
        """

    def adapt(self, effect: Callable[[Floats], Floats]) -> None:  # noqa: B027
        """Adapt the tables' modes to the feature's fitted effect, a function of its values."""

    @property
    @abstractmethod
    def can_be_nonlinear(self) -> bool:
        """Whether a table of this feature alone can fit more than its linear term can."""


class Nominal(Feature):
    """A feature whose levels have independent effects. Its modes are centered indicators."""

    can_be_nonlinear = False

    def __init__(self, position: int, codes: Floats, weights: Floats, levels: int) -> None:
        masses = np.bincount(codes.astype(np.intp), weights, levels)
        shares = masses / masses.sum()
        seen = np.flatnonzero(shares)
        count = seen.size if seen.size > 2 else 1  # of two levels, one determines the other
        kept = descending(shares[seen])[:count]
        values = np.zeros((levels, kept.size))
        values[seen] = (np.arange(seen.size)[:, None] == kept) - shares[seen[kept]]
        variances = shares @ values**2
        total = max(variances.sum(), TUNING.min_feature_variance)
        axis = Axis(position, np.zeros(0), levels)
        self._modes = Modes(axis, values / np.sqrt(total), variances / total, np.ones(kept.size))

    def linear(self) -> Modes:
        return self._modes

    def smooth(self, knots: int, order: int) -> Modes:
        return self._modes


class Numeric(Feature):
    """An ordered feature, whose effect has a Brownian motion as its prior.

    The covariance of the effects at two values is ``min(s, t)``, where the times s and t in [0, 1]
    blend each value's rank with the value itself. A missing value has an independent effect.

    Once the effect f has been fitted, the time also follows its total variation. In interactions,
    the covariance then also has a part ``f(x) f(x')``, which favors products of the features' own
    effects, as in Tukey's model of nonadditivity.
    """

    def __init__(self, position: int, column: Floats, weights: Floats, margin: float) -> None:
        """`margin` widens the linear term's range. If it is infinite, the term is extrapolated."""
        self._margin, is_missing = margin, np.isnan(column)
        values, indices = np.unique(column[~is_missing], return_inverse=True)
        shares = np.bincount(indices, weights[~is_missing]) / weights.sum()
        groups = tie_groups(values) if values.size else indices
        self._position = position
        self._missing_share = float(weights[is_missing].sum() / weights.sum())
        self._values = values[np.unique(groups, return_index=True)[1]]
        self._shares = np.bincount(groups, shares).astype(np.float64)
        if self._values.size > _MAX_VALUES:  # merge neighbours, and keep both ends
            kept = np.linspace(0, self._values.size - 1, _MAX_VALUES).astype(np.intp)
            self._values = self._values[kept]
            self._shares = np.add.reduceat(self._shares, np.append(0, kept[:-1] + 1))
        self._effect = np.zeros(self._values.size)
        self._modes: dict[tuple[int, bool], Modes] = {}

    def adapt(self, effect: Callable[[Floats], Floats]) -> None:
        if self.can_be_nonlinear:
            self._effect, self._modes = effect(self._values), {}

    @property
    def can_be_nonlinear(self) -> bool:
        return self._values.size > 2

    def linear(self) -> Modes:
        """The standardized value, clipped to its range, and an indicator of missing values."""
        values, missing = self._values, self._missing_share
        knots = values[:1] if values.size else np.zeros(1)
        columns: list[Floats] = []
        variances: list[float] = []
        if values.size > 1:
            knots, shares = self._linear_range(), self._shares / self._shares.sum()
            fractions = (values.clip(*knots) - knots[0]) / (knots[1] - knots[0])
            mean = shares @ fractions
            variance = shares @ (fractions - mean) ** 2
            deviation = np.sqrt(
                variance if self.can_be_nonlinear else max(variance, TUNING.min_feature_variance)
            )
            variances.append(variance / deviation**2)
            columns.append(np.array([-mean, 1 - mean, 0][: 2 + bool(missing)]) / deviation)
        if missing and values.size:
            deviation = np.sqrt(max(missing * (1 - missing), TUNING.min_feature_variance))
            variances.append(missing * (1 - missing) / deviation**2)
            columns.append(np.array([-missing] * knots.size + [1 - missing]) / deviation)
        axis = Axis(self._position, knots, int(missing > 0), extends=self._margin == np.inf)
        if not columns:
            return Modes(axis, np.zeros((axis.size, 1)), np.zeros(1), np.ones(1))
        return Modes(axis, np.column_stack(columns), np.array(variances), np.ones(len(columns)))

    def smooth(self, knots: int, order: int) -> Modes:
        if self._values.size < 2:
            return self.linear()
        key = min(knots, self._values.size), order > 1
        if key not in self._modes:
            self._modes[key] = self._eigenfunctions(*key)
        return self._modes[key]

    def _linear_range(self) -> Floats:
        """The linear term's two knots. Beyond them it is constant, unless it is extrapolated."""
        values, shares = self._values, self._shares
        low, high = (
            quantile_of(values, p, shares) for p in (TUNING.linear_tail, 1 - TUNING.linear_tail)
        )
        if self._margin == np.inf or not self.can_be_nonlinear or low == high:
            return values[[0, -1]]
        return np.array([low - self._margin * (high - low), high + self._margin * (high - low)])

    def _times(self) -> Floats:
        """The time of the Brownian motion at each value."""
        ranks, values = _to_unit_interval(mid_ranks(self._shares)), _to_unit_interval(self._values)
        times = TUNING.rank_fraction * ranks + (1 - TUNING.rank_fraction) * values
        variation = np.append(0, np.abs(np.diff(self._effect)).cumsum())
        if variation[-1] > _MIN_VARIATION:
            times += TUNING.variation_fraction * (_to_unit_interval(variation) - times)
        return times

    def _eigenfunctions(self, count: int, is_interaction: bool) -> Modes:
        """The prior's Karhunen-Loeve expansion, on up to `count` knots spread evenly in time.

        Let K be the centered covariance at the grid positions, and S the diagonal matrix of their
        shares. Each eigenpair (v, u) of ``S^(1/2) K S^(1/2)``, with v normalized, gives the mode
        ``sqrt(v) S^(-1/2) u``. The constant function has v = 0, and is dropped.
        """
        values, missing, times = self._values, self._missing_share, self._times()
        kept = np.arange(count)
        if count < values.size:
            # The shift keeps rounding error from deciding between two equally near values.
            targets = np.linspace(0, 1, count) - 1e-9
            kept = np.unique(np.searchsorted((times[1:] + times[:-1]) / 2, targets))
            kept = np.union1d(kept, [values.size - 1])
        shares = self._shares @ Points(values[:, None]).weights([Axis(0, values[kept])])
        kernel = _centered(np.minimum.outer(times[kept], times[kept]), shares)
        effect = _centered(np.outer(self._effect[kept], self._effect[kept]), shares)
        if is_interaction and (size := shares @ effect.diagonal()) > _MIN_VARIATION**2:
            kernel += TUNING.effect_fraction * (
                effect * (shares @ kernel.diagonal()) / size - kernel
            )
        if missing:
            kernel, shares = np.pad(kernel, (0, 1)), np.append(shares, missing)
            kernel[-1, -1] = TUNING.missing_variance
            kernel = _centered(kernel, shares)
        roots = np.sqrt(shares)
        variances, vectors = np.linalg.eigh(roots[:, None] * kernel * roots)
        variances, vectors = variances[:0:-1].clip(0), vectors[:, :0:-1]
        variances /= max(variances.sum(), TUNING.min_feature_variance)
        axis = Axis(self._position, values[kept], int(missing > 0))
        decays = np.maximum(variances / variances[0], 1e-12)
        return Modes(axis, vectors * np.sqrt(variances) / roots[:, None], variances, decays)


def features_of(
    schema: Schema,
    rows: Floats,
    weights: Floats,
    extrapolated: Collection[int],
    observations: float,
    omitted: Collection[int] = (),
) -> list[Feature]:
    """A feature for each column of X.

    `extrapolated` has the positions of those to extrapolate. The `omitted` ones count as constant.
    """
    margin = TUNING.linear_margin * max(TUNING.margin_observations / observations, 1)
    return [
        Numeric(i, np.zeros(1), np.ones(1), margin)
        if i in omitted
        else Nominal(i, rows[:, i], weights, len(schema.levels[name]))
        if name in schema.levels
        else Numeric(i, rows[:, i], weights, np.inf if i in extrapolated else margin)
        for i, name in enumerate(schema.names)
    ]


def descending(sizes: Floats) -> Ints:
    """The indices that sort `sizes` in descending order. Near ties keep their original order."""
    return np.argsort(-np.log(np.maximum(sizes, 1e-300)).round(7), kind="stable")


def _to_unit_interval(ascending: Floats) -> Floats:
    return np.asarray((ascending - ascending[0]) / (ascending[-1] - ascending[0]))


def _centered(kernel: Floats, shares: Floats) -> Floats:
    """The covariance of a process after its weighted mean has been subtracted."""
    centering = np.eye(shares.size) - shares / shares.sum()
    return np.asarray(centering @ kernel @ centering.T)
