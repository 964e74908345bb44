"""Linear combinations of a model's tables and of their derivatives, on a region of the inputs.

This is the algebra behind `Function`. Columns are given by position, and values as the schema reads
them. Nothing is evaluated until a bound is needed.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from cvxchoquet._capacity.extremes import Relaxation, jumps_of, relaxation_of, spread_of
from cvxchoquet._capacity.k_ary import Axis, reach_of, varies_with
from cvxchoquet._capacity.pieces import Domain, Piece, Source, piece_of
from cvxchoquet._input.table_schema import Schema
from cvxchoquet._input.types import Floats, Matrix

# A summand whose weight is below this fraction of the largest has cancelled.
_CANCELLED = 1e-12


class Space(NamedTuple):
    """What all combinations of one model share.

    Attributes
    ----------
    sources
        The tables of all outputs. One without axes is a constant.
    width
        The number of coefficients. The last is the number 1.
    ranges : shape (n_columns, 2)
        The least and the largest number of each column in training.
    owner
        The model or problem. Combinations can be added if they have the same.
    """

    schema: Schema
    sources: Sequence[Source]
    width: int
    ranges: Floats
    owner: object


class Summand(NamedTuple):
    """A source with some features `fixed`, or its derivative in a `feature`."""

    source: int
    fixed: tuple[tuple[int, float], ...] = ()
    feature: int | None = None


@dataclass(frozen=True, eq=False)
class Combination:
    """A weighted sum of `summands`, plus a `constant`, which may be a CVXPY expression.

    Attributes
    ----------
    region
        The domain of each column that is restricted.
    fixed
        The columns that no longer vary.
    derivatives
        The features of the derivatives that it adds up, with None for plain values.
    is_curvature
        Whether it stands for the jumps of its slopes, which then all have one feature.
    """

    space: Space
    summands: Mapping[Summand, float]
    constant: Any = 0.0
    region: Mapping[int, Domain] = field(default_factory=dict)
    fixed: frozenset[int] = frozenset()
    derivatives: frozenset[int | None] = frozenset({None})
    is_curvature: bool = False

    @classmethod
    def of(cls, space: Space, weights: Floats) -> Self:
        """The sum of the sources with these weights."""
        return cls(space, {Summand(i): w for i, w in enumerate(weights.tolist()) if w})

    def axes(self, summand: Summand) -> tuple[Axis, ...]:
        return self.space.sources[summand.source].axes

    def domain(self, position: int) -> Domain:
        if position in self.region:
            return self.region[position]
        column = self.space.schema.columns[position]
        if column.kind == "levels":
            return Domain(np.inf, -np.inf, np.arange(-1.0, len(column.labels)))
        codes = [np.nan] * (column.role != "offset") + [np.inf] * (column.kind == "ordered")
        return Domain(-np.inf, np.inf, np.array(codes))

    def at(self, codes: Mapping[int, float]) -> Self:
        for position, code in codes.items():
            if self.is_curvature and position in self.derivatives:
                raise ValueError(f"A curvature needs a range of {self._name(position)}. Use where.")
            low, high, others = self.domain(position)
            if not (low <= code <= high or _is_among(np.array(code), others)):
                raise self._empty_error(position)

        def fix(summand: Summand) -> Summand:
            own = {a.feature: codes[a.feature] for a in self.axes(summand) if a.feature in codes}
            return summand._replace(fixed=tuple(sorted((own | dict(summand.fixed)).items())))

        return replace(
            self,
            summands=_merged((fix(summand), w) for summand, w in self.summands.items()),
            region={i: domain for i, domain in self.region.items() if i not in codes},
            fixed=self.fixed.union(codes),
        )

    def within(self, region: Mapping[int, Domain]) -> Self:
        found = dict(self.region)
        for position, (low, high, codes) in region.items():
            old = self.domain(position)
            new = Domain(max(low, old.low), min(high, old.high), codes[_is_among(codes, old.codes)])
            if new.low > new.high and not new.codes.size:
                raise self._empty_error(position)
            found[position] = new
        return replace(self, region=found)

    def derivative(self, position: int, is_curvature: bool) -> Self:
        if self.derivatives != {None}:
            raise ValueError(
                "A slope or a curvature has no derivative. For a slope's jumps, use curvature. "
                "To compare slopes, use at, as in f.at(a).slope(name) <= f.at(b).slope(name)."
            )
        summands = {
            summand._replace(feature=position): weight
            for summand, weight in self.summands.items()
            if varies_with(self.axes(summand), position) and position not in dict(summand.fixed)
        }
        result = replace(self, summands=summands, constant=0.0, is_curvature=is_curvature)
        numbers = {position: Domain(-np.inf, np.inf, np.zeros(0))}
        return replace(result, derivatives=frozenset({position})).within(numbers)

    def plus(self, other: Self) -> Self:
        if other.space.owner is not self.space.owner:
            raise ValueError("These functions belong to different models or problems.")
        kinds = {(own.is_curvature, own.derivatives) for own in (self, other)}
        if len(kinds) > 1 and (self.is_curvature or other.is_curvature):
            raise ValueError("A curvature can be added only to curvatures in the same column.")
        return replace(
            self,
            summands=_merged([*self.summands.items(), *other.summands.items()]),
            constant=self.constant + other.constant,
            fixed=self.fixed & other.fixed,
            derivatives=self.derivatives | other.derivatives,
        ).within(other.region)

    def times(self, factor: float) -> Self:
        summands = _merged((summand, factor * w) for summand, w in self.summands.items())
        return replace(self, summands=summands, constant=factor * self.constant)

    @property
    def root(self) -> int | None:
        """The feature of the slopes, if they all have the same."""
        features = {s.feature for s in self.summands if s.feature not in dict(s.fixed)} - {None}
        return features.pop() if len(features) == 1 else None

    @property
    def length(self) -> float:
        """The training range of a derivative's column, which scales it to the unit of values."""
        lengths = (np.ptp(self.space.ranges[i]) for i in self.derivatives if i is not None)
        return float(max(lengths, default=0)) or 1.0

    def relaxation(self) -> Relaxation:
        """The bound on the maximum, without the constant.

        Jumps of several tables can coincide, so the largest ones within their cells are added.
        """
        if not self.is_curvature:
            return relaxation_of(self.pieces(), self.root, self.space.width)
        at_knots, inside = self.jumps()
        return at_knots.with_maxima_of(inside)

    def jumps(self) -> tuple[Relaxation, list[Matrix]]:
        """For a curvature, the result of `jumps_of`."""
        [feature] = [feature for feature in self.derivatives if feature is not None]
        return jumps_of(self.pieces(), feature, self.space.width)

    def spread(self, position: int) -> Relaxation:
        if self.is_curvature:
            raise ValueError("A curvature has no spread. Use its max and min.")
        own = {
            summand: weight
            for summand, weight in self.summands.items()
            if position in {a.feature for a in self.axes(summand)} - dict(summand.fixed).keys()
        }
        pieces = replace(self, summands=own).pieces()
        return relaxation_of(*spread_of(pieces, position), self.space.width)

    def pieces(self) -> list[Piece]:
        """The summands on the region. Copies of a table with the same free axes are one piece."""
        copies = defaultdict(list)
        for summand, weight in self.summands.items():
            fixed = dict(summand.fixed)
            copies[summand.source, tuple(fixed), summand.feature].append((weight, fixed))
        domains, pieces = self.finite_domains(), []
        for (index, _, slope), own in copies.items():
            source = self.space.sources[index]
            piece = piece_of(source, own, slope, domains, self.space.width)
            if piece.values.count_nonzero():
                pieces.append(piece)
                if slope is None and piece.probes and source.axes[0].extends:
                    self._check_bounded(source.axes[0].feature)
        return pieces

    def finite_domains(self) -> dict[int, Domain]:
        """The domains, with an open end moved beyond all knots; for a curvature, to the data's."""
        knots = defaultdict(list)
        for axis in (axis for summand in self.summands for axis in self.axes(summand)):
            knots[axis.feature].append(axis.knots)
        found = {}
        for position, parts in knots.items():
            (low, high, codes), own = self.domain(position), np.concatenate(parts)
            if own.size:
                reach = reach_of(own)
                first, last = own.min() - reach, own.max() + reach
                if self.is_curvature and position in self.derivatives:
                    first, last = self.space.ranges[position]
                low = low if low > -np.inf else min(first, high)
                high = high if high < np.inf else max(last, low)
            found[position] = Domain(low, high, codes)
        return found

    def _check_bounded(self, position: int) -> None:
        if np.isinf(self.domain(position)[:2]).any():
            name = self._name(position)
            raise ValueError(
                f"The function is unbounded, as it continues linearly in {name}. Give that column "
                f"both ends, as in where({{{name}: (low, high)}}), or fix it with at."
            )

    def _name(self, position: int) -> str:
        return repr(self.space.schema.names[position])

    def _empty_error(self, position: int) -> ValueError:
        return ValueError(f"The region is empty: no value of {self._name(position)} is left.")


def _merged(summands: Iterable[tuple[Summand, float]]) -> dict[Summand, float]:
    totals, largest = defaultdict[Summand, float](float), 0.0
    for summand, weight in summands:
        totals[summand] += weight
        largest = max(largest, abs(weight))
    return {summand: w for summand, w in totals.items() if abs(w) > _CANCELLED * largest}


def _is_among(codes: Floats, others: Floats) -> Any:
    return np.isin(codes, others) | (np.isnan(codes) & np.isnan(others).any())
