"""What a capacity's integral owes to each criterion, row by row."""

from math import comb

import numpy as np

from cvxchoquet._capacity.capacity import Capacity
from cvxchoquet._capacity.vocabulary import coordinates_of
from cvxchoquet._input.types import Floats


def shapley_contributions(capacity: Capacity, inputs: Floats, baseline: Floats) -> Floats:
    """Shapley values of the game in which absent criteria sit at `baseline`.

    The integral is a sum of masses times minima, and each minimum is a small game among its
    own members. So a subset of size s costs 2^s, whatever the number of criteria.
    """
    stored = coordinates_of(capacity)
    subsets = stored.basis.subsets
    result = np.zeros(inputs.shape)
    for size, members in subsets.members.items():
        weights = _shapley_weights(size)
        masses = stored.masses[subsets.of_size(size)]
        step = max(1, 2**20 // (len(members) << size))
        for start in range(0, len(inputs), step):
            rows = inputs[start : start + step]
            minima = np.full((1, len(rows), len(members)), np.inf)
            for member in members.T:
                absent, present = baseline[member], rows[:, member]
                minima = np.concatenate([np.minimum(minima, absent), np.minimum(minima, present)])
            shares = np.tensordot(weights, minima, axes=1) * masses
            for member, share in zip(members.T, shares, strict=True):
                np.add.at(result[start : start + step].T, member, share.T)
    return result


def _shapley_weights(size: int) -> Floats:
    """Players by coalitions in binary order: the Shapley value as a matrix."""
    coalitions = np.arange(2**size)
    inside = (coalitions >> np.arange(size)[:, None]) & 1
    chance = np.array([1 / (size * comb(size - 1, others)) for others in range(size)])
    return np.asarray((2 * inside - 1) * chance[np.bitwise_count(coalitions) - inside])
