"""The Choquet integral as a layer of a neural network. It needs PyTorch, the ``torch`` extra."""

from collections.abc import Hashable, Iterable
from typing import Self

import numpy as np
from scipy.linalg import hadamard

from cvxchoquet._capacity.basis import basis_for, learned_basis
from cvxchoquet._capacity.capacity import Capacity, capacity_from
from cvxchoquet._capacity.criteria import Criteria
from cvxchoquet._capacity.lattice import moebius_transform
from cvxchoquet._capacity.limits import (
    MAX_LATTICE_CRITERIA,
    check_lattice,
    check_learned,
    check_memory,
)
from cvxchoquet._capacity.reading import criteria_within
from cvxchoquet._capacity.vocabulary import coordinates_of
from cvxchoquet._input.arguments import check_count, check_flag, listing
from cvxchoquet._solving.tolerances import CONSTRAINT_TOLERANCE

try:
    import torch
    from torch import Tensor
    from torch.nn.functional import linear, pad
except ImportError as error:
    raise ImportError(
        "cvxchoquet.torch needs PyTorch. Install it, or cvxchoquet with its torch extra."
    ) from error

__all__ = ["ChoquetLayer"]

# The most criteria for which the pairs' differences are one matrix product, of d^3 / 2 entries.
_MAX_DENSE_CRITERIA = 100


class ChoquetLayer(torch.nn.Module):
    """Choquet integrals over the last axis, from shape (..., d) to (..., outputs).

    Each output has its own trainable capacity, which starts at random near the plain mean.

    Parameters
    ----------
    criteria : list of names or int
    k : int or None, default=2
        The size of the largest interactions. None is the full capacity. The size limits are
        those of `~cvxchoquet.CapacityVariable`.
    outputs : int, default=1
    monotone : bool, default=True
        If True, the capacities are monotone and normalized for all finite values of the
        parameters, and every such capacity can be reached. If False, they are unconstrained.

    Attributes
    ----------
    weight : torch.nn.Parameter of shape (outputs, n_subsets)
        A number for each subset of at most k criteria. Read it through `capacity`.

    Notes
    -----
    The weights of the subsets of two or more criteria define an unconstrained set function nu.
    For k = 2, or past 20 criteria, they are its Möbius masses. Otherwise they are its Walsh
    coefficients, since gradient descent needs far fewer steps in that orthogonal basis. The
    weights w_i of the single criteria add an additive capacity,
    ``mu(S) = nu(S) + sum_{i in S} a_i``, where ``a_i = w_i`` in an unconstrained layer.

    A monotone layer takes ``a_i = |w_i| - min_S (nu(S + i) - nu(S))``, so that the smallest gain
    of criterion i is ``|w_i|``, and divides mu by its total. For k = 2 the integral is then a
    convex combination of the inputs and of each pair's minimum or maximum. Only the ratios of
    the weights matter, so weight decay does not regularize a monotone layer.

    Adam converges at rates of 0.01 to 0.05. Let the rate fall, since the smallest gain has kinks.
    From an extreme start, such as the minimum, ``betas=(0.9, 0.9)`` is much faster.

    For k > 2 and up to 20 criteria, each call computes the values of all 2^d subsets.

    Examples
    --------
    >>> layer = ChoquetLayer(["price", "size", "view"], outputs=2)
    >>> layer(torch.rand(5, 3)).shape, layer.capacity(1).is_monotone()
    (torch.Size([5, 2]), True)
    """

    _masks: Tensor
    _hadamard: Tensor
    _members: Tensor
    _differences: Tensor
    _shares: Tensor

    def __init__(
        self,
        criteria: int | Iterable[Hashable],
        k: int | None = 2,
        outputs: int = 1,
        monotone: bool = True,
    ) -> None:
        super().__init__()
        self.criteria = criteria_within(criteria, k, check_learned).names
        self.outputs = check_count(outputs, "outputs")
        self.monotone = check_flag(monotone, "monotone")
        subsets = learned_basis(len(self.criteria), k).subsets
        d, self.k = subsets.d, subsets.k
        if self.monotone:
            _check_monotonicity(d, self.k)
        self._reversed: frozenset[int] = frozenset()
        self._uses_values = self.k > 2 and d <= MAX_LATTICE_CRITERIA
        self._uses_differences = self.k == 2 and d <= _MAX_DENSE_CRITERIA
        numbers = d * 2**d if self._uses_values else len(subsets)
        check_memory(self.outputs * numbers, "This layer", "Use fewer outputs.")

        self.weight = torch.nn.Parameter(torch.empty(self.outputs, len(subsets)))
        if self._uses_values:
            self._register("_masks", torch.tensor(subsets.masks[d:]))
            self._register("_hadamard", self.weight.new_tensor(hadamard(2 ** (d - d // 2))))
        else:  # smaller subsets repeat their last member, which leaves their minimum as it is
            members = subsets.members.items()
            padded = [np.pad(rows, [(0, 0), (0, self.k - size)], "edge") for size, rows in members]
            self._register("_members", torch.tensor(np.vstack(padded)[d:].T.copy()))
        if self._uses_differences:
            first, second = torch.eye(d)[self._members]
            self._register("_differences", (first - second).T.contiguous())
            self._register("_shares", torch.cat([torch.eye(d), (first + second) / 2]))
        self.reset_parameters()

    @classmethod
    def from_capacity(
        cls, capacity: Capacity, *, monotone: bool | None = None, dtype: torch.dtype | None = None
    ) -> Self:
        """A trainable layer with one output, which starts as this capacity's integral.

        It has the capacity's criteria and k. For a capacity on chosen subsets, the other subsets
        of at most k criteria start without mass, and are trained too.

        Parameters
        ----------
        capacity : Capacity
        monotone : bool, optional
            By default the layer is monotone if the capacity is monotone and normalized, and
            otherwise unconstrained. True raises an error in that second case. A violation of up
            to 1e-6, which a fit may leave, counts as rounding, and a monotone layer removes it.
        dtype : torch.dtype, optional
            PyTorch's default, float32, keeps the capacity to about 1e-6 and ``torch.float64`` to
            1e-12. Calling ``double()`` afterwards does not restore the lost digits.

        Returns
        -------
        ChoquetLayer
        """
        if not isinstance(capacity, Capacity):
            raise TypeError(f"capacity must be a Capacity, got {type(capacity).__name__}.")
        check_learned(len(capacity.criteria), capacity.k)
        if monotone is None or check_flag(monotone, "monotone"):
            defect = _defect(capacity)
            if monotone and defect:
                raise ValueError(f"A monotone layer cannot hold this capacity: {defect}")
            monotone = not defect
        layer = cls(capacity.criteria, capacity.k, monotone=monotone).to(dtype=dtype)
        layer._load(capacity)  # noqa: SLF001
        return layer

    def reset_parameters(self) -> None:
        """Draw new random capacities near the plain mean."""
        d, size = len(self.criteria), self.weight.shape[1]
        with torch.no_grad():
            self.weight[:, :d].uniform_(0.5, 1.5)
            self.weight[:, d:].normal_(std=0.1 / size**0.5)
            if not self.monotone:
                self.weight.div_(d)

    def forward(self, x: Tensor) -> Tensor:
        """The integral of each row under each output's capacity.

        Parameters
        ----------
        x : torch.Tensor of shape (..., d)
            It is converted to the layer's dtype. Where inputs tie, the gradient is that of one
            of their sort orders, or an average over several.

        Returns
        -------
        torch.Tensor of shape (..., outputs)
        """
        d = len(self.criteria)
        if not isinstance(x, Tensor) or x.is_complex():
            kind = x.dtype if isinstance(x, Tensor) else type(x).__name__
            raise TypeError(f"x must be a torch.Tensor of real numbers, got {kind}.")
        if x.ndim == 0 or x.shape[-1] != d:
            raise ValueError(
                f"x must have shape (..., {d}), one entry a criterion; got {tuple(x.shape)}."
            )
        x = x.to(self.weight.dtype)
        if self._uses_values:
            return self._sorted_integral(x)
        return self._pairwise_integral(x) if self._uses_differences else self._moebius_integral(x)

    def capacity(self, output: int = 0) -> Capacity:
        """The current capacity of one output, computed in float64.

        Parameters
        ----------
        output : int, default=0

        Returns
        -------
        Capacity
        """
        if check_count(output, "output", minimum=0) >= self.outputs:
            raise ValueError(f"output must be below outputs={self.outputs}, got {output}.")
        weight = self.weight.detach()[int(output), None].cpu().double()
        if not weight.isfinite().all():
            raise ValueError(f"The weights of output {output} hold NaN or infinity.")
        basis = basis_for(len(self.criteria), self.k)
        if not self._uses_values:
            coefficients = basis.from_masses(torch.cat(self._masses(weight), 1)[0].numpy())
        elif basis.k == basis.d:
            coefficients = self._values(weight)[0, 1:].numpy()
        else:
            coefficients = moebius_transform(self._values(weight)[0].numpy())[basis.subsets.masks]
        criteria = Criteria(self.criteria).with_reversed(self._reversed)
        return capacity_from(criteria, basis, coefficients)

    def extra_repr(self) -> str:
        """The arguments, as PyTorch prints them."""
        criteria = listing(self.criteria, most=8)
        return f"[{criteria}], k={self.k}, outputs={self.outputs}, monotone={self.monotone}"

    def _register(self, name: str, constant: Tensor) -> None:
        """Store a constant that follows the layer's device, and stays out of its `state_dict`."""
        self.register_buffer(name, constant, persistent=False)

    def _load(self, capacity: Capacity) -> None:
        """Set the weights of the only output, by inverting `_masses` or `_values`."""
        stored, subsets = coordinates_of(capacity), basis_for(len(self.criteria), self.k).subsets
        d = subsets.d
        if self._uses_values:
            values = torch.tensor(capacity.values(order="binary"))
            weight = 4 / 2**d * self._walsh(values[None])[0].numpy()[subsets.masks]
            weight[:d] = capacity.banzhaf()
        else:
            weight = np.zeros(len(subsets))
            weight[stored.basis.subsets.places_in(subsets)] = stored.masses
        if self.monotone:
            weight[:d] = stored.basis.lowest_gains(stored.coefficients).clip(min=0)
            weight *= d  # the scale of `reset_parameters`, so that the same learning rates suit
        with torch.no_grad():
            self.weight.copy_(torch.tensor(weight))
        self._reversed = stored.criteria.reversed

    def _scaled(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        """The weights w and ``|w|`` of a monotone layer, or w twice for an unconstrained one.

        Each row is divided by its largest ``|w|``, so that no sum overflows, and a row of zeros
        counts as ones. ``|w|`` has a slope of 1 or -1 at 0, so that a zero can be trained.
        """
        if not self.monotone:
            return weight, weight
        constant = weight.detach()
        largest = constant.abs().amax(1, keepdim=True)
        is_zero = largest.logical_not()
        scaled = weight / (largest + is_zero) + is_zero
        return scaled, scaled * torch.ones_like(constant).copysign_(scaled.detach())

    def _masses(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        """The Möbius masses of the single criteria, and those of the larger subsets.

        For k = 2 the smallest gain of criterion i is ``m(i) + sum_j min(m(i, j), 0)``.
        """
        d, (scaled, magnitudes) = len(self.criteria), self._scaled(weight)
        singles, larger = magnitudes[:, :d], scaled[:, d:]
        if not self.monotone:
            return singles, larger
        negative = larger.clamp(max=0)
        for members in self._members.to(weight.device):
            singles = singles.index_add(1, members, negative, alpha=-1)
        total = singles.sum(1, keepdim=True) + larger.sum(1, keepdim=True)
        return singles / total, larger / total

    def _values(self, weight: Tensor) -> Tensor:
        """All values in binary order, of shape (outputs, 2^d).

        Up to a constant, ``nu(S) = sum_T (-1)^|S & T| w_T / 4``. The factor makes the weight of
        a pair its Banzhaf interaction, as it is for k = 2.
        """
        d, (scaled, magnitudes) = len(self.criteria), self._scaled(weight)
        singles, larger = magnitudes[:, :d], scaled[:, d:]
        spectrum = weight.new_zeros(len(weight), 2**d)
        values = self._walsh(spectrum.index_copy(1, self._masks.to(weight.device), larger / 4))
        values = values - values[:, :1]
        if self.monotone:
            gains = [values.view(len(values), -1, 2, 2**i).diff(dim=2) for i in range(d)]
            singles = singles - torch.stack([gain.flatten(1).amin(1) for gain in gains], 1)
        additive = weight.new_zeros(len(weight), 1)
        for single in singles.split_with_sizes([1] * d, 1):
            additive = torch.cat([additive, additive + single], 1)
        values = values + additive
        return values / values[:, -1:] if self.monotone else values

    def _walsh(self, vectors: Tensor) -> Tensor:
        """The Walsh-Hadamard transform of each row, ``(H v)(S) = sum_T (-1)^|S & T| v(T)``.

        H is the Kronecker product of two smaller Hadamard matrices, and ``H H = 2^d I``.
        """
        right = self._hadamard.to(vectors)
        side = vectors.shape[1] // len(right)
        return (right[:side, :side] @ vectors.view(-1, side, len(right)) @ right).flatten(1)

    def _pairwise_integral(self, x: Tensor) -> Tensor:
        """The integral for k = 2, ``sum_i phi_i x_i - sum_{i<j} m(i, j) |x_i - x_j| / 2``.

        The Shapley values phi share each weight, or its absolute value in a monotone layer,
        equally among its criteria. ``|t| = 2 relu(t) - t`` has the cheaper backward pass.
        """
        scaled, magnitudes = self._scaled(self.weight)
        pairs = scaled[:, len(self.criteria) :]
        slopes = torch.addmm(magnitudes @ self._shares, pairs, self._differences.T, alpha=0.5)
        integrals = linear(x, slopes) - linear((x @ self._differences).relu_(), pairs)
        return integrals / magnitudes.sum(1) if self.monotone else integrals

    def _moebius_integral(self, x: Tensor) -> Tensor:
        """The integral in its Möbius form, ``sum_S m(S) min_{i in S} x_i``."""
        singles, larger = self._masses(self.weight)
        minima = x.movedim(-1, 0)[self._members].amin(0).movedim(0, -1)
        return linear(x, singles) + linear(minima, larger)

    def _sorted_integral(self, x: Tensor) -> Tensor:
        """The integral by its definition, ``sum_i (x_(i) - x_(i+1)) mu({(1), ..., (i)})``.

        The inputs are sorted as ``x_(1) >= ... >= x_(d)``, and ``x_(d+1) = 0``.
        """
        descending, order = x.sort(dim=-1, descending=True, stable=True)
        steps = descending - pad(descending[..., 1:], (0, 1))
        return (steps[..., None] * self._values(self.weight).T[(2**order).cumsum(-1)]).sum(-2)


def _check_monotonicity(d: int, k: int) -> None:
    """Check the size limit on a monotone layer."""
    if k > 2:
        check_lattice(d, f"A monotone layer with k={k}", "Use k=2, or monotone=False.")


def _defect(capacity: Capacity) -> str | None:
    """Why the capacity is not normalized and monotone within a fit's tolerance, or None."""
    if abs(capacity.total - 1) > CONSTRAINT_TOLERANCE:
        return f"its total is {capacity.total:.9g}. Use its normalized(), or monotone=False."
    _check_monotonicity(len(capacity.criteria), capacity.k)
    stored = coordinates_of(capacity)
    lowest = stored.basis.lowest_gains(stored.coefficients).min()
    if lowest < -CONSTRAINT_TOLERANCE:
        return f"it is not monotone, with a gain of {lowest:.3g}. Use monotone=False."
    return None
