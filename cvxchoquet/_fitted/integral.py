"""The fitted Choquet integral, with a capacity in each band of the common scale."""

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise

import numpy as np

from cvxchoquet._capacity.attribution import integral_shapley_values
from cvxchoquet._capacity.basis import check_copies
from cvxchoquet._capacity.capacity import Capacity, capacity_from, capacity_from_record
from cvxchoquet._capacity.stored import CapacityRecord
from cvxchoquet._capacity.vocabulary import coordinates_of
from cvxchoquet._fitted.bias import Bias
from cvxchoquet._fitted.blocks import Block, Signs
from cvxchoquet._fitted.scaling import Scaling, select_columns
from cvxchoquet._input.records import require, require_ascending, require_size
from cvxchoquet._input.table_schema import Schema
from cvxchoquet._input.types import Floats


class Integral(Block, frozen=True, tag="integral"):
    """``precision * sum_b C_b(clip(x, edge_b, edge_(b+1))) + bias(x)``, for the scaled inputs x.

    Attributes
    ----------
    columns
        The positions of the criteria, or of the sources' scores for one class.
    average
        `capacity_`: the average of the bands' capacities, weighted by their shares of the inputs.
    bands
        The coefficients of each band's capacity C_b, in the basis of `average`.
    inner_edges
        The edges between the bands. The outer ones are infinite.
    precision
        A classifier's gamma, and 1 for a regressor.
    """

    columns: list[int]
    scaling: Scaling
    average: CapacityRecord
    bands: list[Floats]
    inner_edges: Floats
    precision: float = 1.0
    bias: Bias | None = None

    def __post_init__(self) -> None:
        d = len(self.average.criteria)
        require_size(self.columns, d, "columns")
        require_size(self.scaling.directions, d, "directions")
        require_size(self.bands, self.inner_edges.size + 1, "bands")
        require_ascending(self.inner_edges, "inner_edges")
        require(self.precision >= 0, "precision must not be negative")
        require(self.average.formula is None, "the capacity must have coefficients")
        check_copies(coordinates_of(self.capacity).basis, len(self.bands))
        for band in self.bands:
            require_size(band, self.average.coefficients.size, "a band")
        if self.bias is not None:
            require_size(self.bias.deviations, Bias.size(self.bias.model, d), "the bias")

    @cached_property
    def capacity(self) -> Capacity:
        return capacity_from_record(self.average)

    @cached_property
    def band_capacities(self) -> list[Capacity]:
        own = coordinates_of(self.capacity)
        return [capacity_from(own.criteria, own.basis, band) for band in self.bands]

    @property
    def edges(self) -> Floats:
        return np.concatenate([[-np.inf], self.inner_edges, [np.inf]])

    def inputs(self, rows: Floats) -> Floats:
        """The criteria on the common scale."""
        return self.scaling.apply(select_columns(rows, self.columns))

    def at_inputs(self, inputs: Floats) -> Floats:
        """The value without the bias."""
        pairs = zip(self.band_capacities, clip_to_bands(inputs, self.edges), strict=True)
        return np.asarray(self.precision * sum(coordinates_of(mu).integral(x) for mu, x in pairs))

    def contributions(self, inputs: Floats, background: Floats) -> Floats:
        """The Shapley values of `at_inputs`, rows by criteria."""
        bands = self.band_capacities
        return self.precision * integral_shapley_values(bands, self.inner_edges, inputs, background)

    def predict(self, rows: Floats) -> Floats:
        inputs = self.inputs(rows)
        bias = 0.0 if self.bias is None else self.bias.predict(self.scaling.tied(inputs))
        return self.at_inputs(inputs) + bias

    def add_shapley_values(self, result: Floats, rows: Floats, background: Floats) -> None:
        inputs, others = self.inputs(rows), self.inputs(background)
        result[:, self.columns] += self.contributions(inputs, others)
        if self.bias is not None:
            result[:, self.columns] += self.bias.shapley_values(self.scaling, inputs, others)

    def check(self, schema: Schema) -> None:
        is_matched = self.columns == schema.positions("criterion")
        is_matched &= schema.criteria == self.capacity.criteria
        is_matched |= set(self.columns) <= set(schema.positions("score"))
        require(is_matched, "the columns do not match the capacity's criteria")
        has_medians = self.scaling.medians is not None
        require(has_medians or schema.missing != "learn", "the scaling lacks its medians")

    def least_slopes(self, signs: Signs) -> dict[int, float]:
        """A bias jumps where inputs cross, so with one there is no bound."""
        basis, wanted = coordinates_of(self.capacity).basis, signs.keys() & self.columns
        if self.bias is not None or not basis.has_lowest_gains:
            return dict.fromkeys(wanted, -np.inf)
        bands = self.precision * np.array(self.bands)
        bands /= np.abs(bands).max() or 1
        least = {s: np.min([basis.lowest_gains(s * b) for b in bands], axis=0) for s in (1, -1)}
        return {
            column: float(least[signs[column] * self.scaling.directions[i]][i])
            for i, column in enumerate(self.columns)
            if column in wanted
        }


def clip_to_bands(inputs: Floats, edges: Floats) -> Iterator[Floats]:
    for low, high in pairwise(edges):
        yield np.clip(inputs, low, high) if edges.size > 2 else inputs
