"""`ChoquetLayer`, against `Capacity.integral` and the definitions."""

import copy
import doctest
import io
import pickle
import shutil

import numpy as np
import pytest
import reference

import cvxchoquet as cc

torch = pytest.importorskip("torch")

import cvxchoquet.torch  # noqa: E402
from cvxchoquet.torch import ChoquetLayer  # noqa: E402

pytestmark = pytest.mark.torch

SMALL = [(1, 2), (2, 2), (4, 1), (5, 2), (3, None), (5, 3), (5, 4), (5, None)]
# A monotone layer for each way to compute the integral, and the unconstrained one past 20 criteria.
KINDS = [(4, 1, True), (4, 2, True), (4, 3, True), (21, 3, False)]
both_ways = pytest.mark.parametrize("monotone", [True, False])
every_kind = pytest.mark.parametrize(("d", "k", "monotone"), KINDS)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def random_layer(d, k, monotone, outputs=2):
    layer = ChoquetLayer(d, k, outputs, monotone).double()
    torch.nn.init.normal_(layer.weight)
    return layer


def integrals(layer, X):
    return np.stack([layer.capacity(i).integral(X.numpy()) for i in range(layer.outputs)], -1)


def assert_close(actual, expected, tol):
    actual = actual.detach() if isinstance(actual, torch.Tensor) else actual
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tol)


def train(layer, X, y, steps):
    """The RMSE after Adam with a falling rate."""
    optimizer = torch.optim.Adam(layer.parameters(), lr=0.05)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = 0.05 * (1 - step / steps)
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(layer(X), y)
        loss.backward()
        optimizer.step()
    return loss.item() ** 0.5


@both_ways
@pytest.mark.parametrize(("d", "k"), SMALL)
def test_the_layer_is_the_integral_of_its_capacities(d, k, monotone):
    layer = random_layer(d, k, monotone)
    X = torch.randn(20, d, dtype=torch.float64)
    X[10:] = X[10:].round()  # ties
    assert_close(layer(X), integrals(layer, X), 1e-12)
    value = reference.table(layer.capacity(1))
    assert_close(layer(X)[:, 1], [reference.choquet(value, x) for x in X.tolist()], 1e-12)
    assert layer.capacity().k == layer.k == min(k or d, d)


@pytest.mark.parametrize(
    ("d", "k", "monotone"),
    [(101, 2, True), (101, 2, False), (21, 4, False), (16, 3, True), (13, None, True)],
)
def test_many_criteria(d, k, monotone):
    layer, X = random_layer(d, k, monotone, 1), torch.rand(5, d, dtype=torch.float64)
    assert_close(layer(X), integrals(layer, X), 1e-10)
    assert not monotone or layer.capacity().is_monotone()
    again = ChoquetLayer.from_capacity(layer.capacity(), dtype=torch.float64)
    assert again.monotone == monotone
    assert_close(again(X), integrals(layer, X), 1e-10)


@pytest.mark.parametrize(("d", "k"), SMALL)
@pytest.mark.parametrize("scale", [0, 1e-42, 1, 3e38])
def test_monotone_and_normalized_for_any_weights(d, k, scale):
    layer = ChoquetLayer(d, k, outputs=3)
    with torch.no_grad():
        layer.weight.uniform_(-1, 1).mul_(scale)
        layer.weight[1, :d] = 0  # every criterion has a gain of 0
        layer.weight[2, 1:] *= 1e-20
    for capacity in map(layer.capacity, range(3)):
        assert capacity.is_monotone()
        assert reference.lowest_gain(capacity) >= -1e-14
        assert capacity.total == pytest.approx(1, abs=1e-12)
    X = torch.rand(20, d)
    assert_close(layer(X), integrals(layer, X), 1e-6)


@pytest.mark.parametrize("k", [1, 2, 3, None])
def test_monotone_and_normalized_after_a_huge_step(k):
    layer, X = ChoquetLayer(5, k), torch.rand(30, 5)
    layer(X)[0].backward()
    torch.optim.SGD(layer.parameters(), lr=1e30).step()
    assert layer.weight.abs().max() > 1e20
    assert layer.capacity().is_monotone()
    assert_close(layer(torch.ones(5)), [1], 1e-6)
    assert (layer(X + torch.rand(30, 5).round()) >= layer(X) - 1e-6).all()


@pytest.mark.parametrize(
    ("k", "monotone"), [(1, True), (2, True), (3, True), (4, True), (2, False), (3, False)]
)
def test_adam_finds_planted_capacities(k, monotone):
    X = torch.rand(200, 4)
    inside = torch.tensor(cc.Capacity.random(4, k, random_state=0).integral(X.numpy())).float()
    boundary = (X[:, :k].amin(1) + X[:, -k:].amax(1)) / 2
    layer = ChoquetLayer(4, k, outputs=2, monotone=monotone)
    assert train(layer, X, torch.stack([inside, boundary], 1), 300) < 2e-3


def fitted(**arguments):
    X, y, _ = reference.sample(d=5)
    return cc.FuzzyMeasureRegressor(**arguments).fit(X, y).capacity_


CAPACITIES = {
    "random, k=2": lambda: cc.Capacity.random(list("abcde"), 2, random_state=0),
    "random, k=3": lambda: cc.Capacity.random(list("abcde"), 3, random_state=0),
    "random, full": lambda: cc.Capacity.random(list("abcde"), random_state=0),
    "zero weights": lambda: cc.Capacity.additive([0, 1, 0]),
    "minimum of a pair": lambda: cc.Capacity.from_moebius({(0, 1): 1}, 4),
    "maximum of a pair": lambda: cc.Capacity.owa([1, 0]),
    "minimum": lambda: cc.Capacity.owa([0, 0, 0, 0, 1]),
    "maximum": lambda: cc.Capacity.owa([1, 0, 0, 0, 0]),
    "fitted, k=2": fitted,
    "fitted, k=3": lambda: fitted(k=3),
    "fitted, full": lambda: fitted(k=None),
    "chosen pairs": lambda: fitted(interactions=[(1, 2), (3, 4)]),
    "chosen triple": lambda: fitted(interactions=[(1, 2), (2, 3, 4)]),
}


@pytest.mark.parametrize("name", CAPACITIES)
def test_capacities_round_trip_and_stay_trainable(name):
    capacity = CAPACITIES[name]()
    rounding = 5 * max(-reference.lowest_gain(capacity), 0) + abs(capacity.total - 1)
    for dtype, tol in [(torch.float64, 1e-12), (None, 1e-6)]:
        for monotone in (False, None):
            layer = ChoquetLayer.from_capacity(capacity, monotone=monotone, dtype=dtype)
            found = layer.capacity()
            assert (found.criteria, found.k) == (capacity.criteria, capacity.k)
            allowed = tol + 2 * rounding * layer.monotone
            assert_close(found.values(order="binary"), capacity.values(order="binary"), allowed)
    assert layer.monotone
    assert found.is_monotone()
    X = torch.rand(100, len(capacity.criteria))
    mean = X.mean(1, keepdim=True)
    before = (layer(X) - mean).square().mean().item() ** 0.5
    assert train(layer, X, mean, 40) < 0.75 * before


@pytest.mark.parametrize("k", [2, 3])
def test_a_solvers_rounding_is_removed(k):
    rounded = cc.Capacity.from_moebius({0: -3e-7, (0, 1): 0.5, 2: 0.5}, 4, k)
    found = ChoquetLayer.from_capacity(rounded, monotone=True).capacity()
    assert found.is_monotone()
    assert_close(found.moebius(), rounded.moebius(), 1e-6)


@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize(
    ("masses", "message"),
    [({0: 2, (1, 2): 1}, "total is 3"), ({0: 1.5, (1, 2): -0.5}, "not monotone"), ({0: 0}, "is 0")],
)
def test_other_capacities_give_an_unconstrained_layer(masses, message, k):
    capacity = cc.Capacity.from_moebius(masses, 4, k)
    layer = ChoquetLayer.from_capacity(capacity)
    assert not layer.monotone
    assert_close(layer.capacity().moebius(), capacity.moebius(), 1e-6)
    with pytest.raises(ValueError, match=message):
        ChoquetLayer.from_capacity(capacity, monotone=True)


def test_reversed_criteria_stay_marked():
    X, y, _ = reference.sample()
    capacity = cc.ChoquetRegressor(directions=[1, -1, 1, 1]).fit(X, y).capacity_
    assert "1 (reversed)" in ChoquetLayer.from_capacity(capacity).capacity().summary()


@pytest.mark.parametrize(("d", "k", "monotone"), [*KINDS, (4, 2, False), (4, None, False)])
def test_gradients_of_inputs_and_weights(d, k, monotone):
    layer = random_layer(d, k, monotone)
    X = torch.rand(3, d, dtype=torch.float64, requires_grad=True)

    def call(X, weight):
        return torch.func.functional_call(layer, {"weight": weight}, X)

    assert torch.autograd.gradcheck(call, (X, layer.weight), fast_mode=d > 4)
    assert torch.autograd.gradgradcheck(call, (X, layer.weight), fast_mode=True)


@pytest.mark.parametrize(("d", "k"), [(5, 2), (5, 3), (101, 2)])
def test_the_gradient_at_ties_is_a_weight_vector(d, k):
    X = torch.rand(20, d, dtype=torch.float64).round().requires_grad_()
    output = random_layer(d, k, True, 1)(X)[:, 0]
    output.sum().backward()
    assert X.grad.min() >= -1e-14
    assert_close(X.grad.sum(1), 1, 1e-12)
    assert_close((X.grad * X).sum(1), output.detach(), 1e-12)


@every_kind
@pytest.mark.parametrize("batch", [(), (0,), (1,), (2, 3), (2, 0, 3)])
def test_batches_of_any_shape(d, k, monotone, batch):
    layer, X = random_layer(d, k, monotone), torch.rand(*batch, d, dtype=torch.float64)
    output = layer(X)
    assert output.shape == (*batch, 2)
    assert output.is_contiguous()
    if X.numel():
        assert_close(output, integrals(layer, X), 1e-10)
    output.sum().backward()
    assert layer.weight.grad.isfinite().all()


@every_kind
def test_inputs_take_the_layers_dtype(d, k, monotone):
    layer, X = ChoquetLayer(d, k, 2, monotone), torch.randint(2, (6, d))
    expected = integrals(layer, X)
    for dtype, tol in [(torch.float32, 1e-6), (torch.float64, 1e-12), (torch.bfloat16, 0.05)]:
        for inputs in (X, X.bool(), X.float(), X.double()):
            output = layer.to(dtype)(inputs)
            assert output.dtype == dtype
            assert_close(output.double(), expected, tol)
    assert layer.to("meta")(X.to("meta")).shape == (6, 2)


@every_kind
def test_autocast(d, k, monotone):
    layer, X = ChoquetLayer(d, k, 2, monotone), torch.rand(6, d)
    with torch.autocast("cpu"):
        assert_close(layer(X).float(), integrals(layer, X), 0.03)


@every_kind
def test_copies_and_saved_states(d, k, monotone):
    layer, file = ChoquetLayer(d, k, 2, monotone), io.BytesIO()
    assert list(layer.state_dict()) == ["weight"]
    torch.save(layer.state_dict(), file)
    loaded = ChoquetLayer(d, k, 2, monotone)
    loaded.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    X = torch.rand(4, d)
    for other in (loaded, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert torch.equal(other(X), layer(X))
        assert other.capacity(1) == layer.capacity(1)


@every_kind
def test_outputs_start_apart_and_near_the_mean(d, k, monotone):
    layer = ChoquetLayer(d, k, 2, monotone)
    first, second = layer.capacity(0).shapley(), layer.capacity(1).shapley()
    assert np.abs(first - second).max() > 0.1 / d
    assert_close([first, second], 1 / d, 1 / d)


# Importing the default compiler calls deprecated functions of PyTorch itself.
@pytest.mark.filterwarnings("ignore:`torch.jit.script_method` is deprecated:DeprecationWarning")
@pytest.mark.parametrize(
    ("d", "k", "monotone", "backend"),
    [(4, 3, True, "aot_eager"), (4, 2, True, "inductor")],
)
def test_compiles_as_one_graph(d, k, monotone, backend):
    if backend == "inductor" and not shutil.which("g++"):
        pytest.skip("needs a C++ compiler")
    torch.compiler.reset()
    layer, X = random_layer(d, k, monotone), torch.rand(6, d, dtype=torch.float64)
    output = torch.compile(layer, fullgraph=True, backend=backend)(X)
    assert_close(output, integrals(layer, X), 1e-12)
    found, expected = (torch.autograd.grad(y.sum(), layer.weight)[0] for y in (output, layer(X)))
    assert_close(found, expected, 1e-12)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ChoquetLayer(0), ValueError, "number of criteria"),
        (lambda: ChoquetLayer(["a", "a"]), ValueError, "Duplicate"),
        (lambda: ChoquetLayer(3, k=0), ValueError, "k must be"),
        (lambda: ChoquetLayer(3, k=1.5), ValueError, "k must be"),
        (lambda: ChoquetLayer(3, outputs=0), ValueError, "outputs must be"),
        (lambda: ChoquetLayer(3, monotone="no"), ValueError, "True or False"),
        (lambda: ChoquetLayer(14, k=None), cc.TooLargeError, "limit"),
        (lambda: ChoquetLayer(10**9), cc.TooLargeError, "limit"),
        (lambda: ChoquetLayer(21, k=3), cc.TooLargeError, "monotone=False"),
        (lambda: ChoquetLayer(20, k=3, outputs=100), cc.TooLargeError, "fewer outputs"),
        (lambda: ChoquetLayer(3)(torch.ones(3, 2)), ValueError, r"\(\.\.\., 3\).*\(3, 2\)"),
        (lambda: ChoquetLayer(1)(torch.tensor(1.0)), ValueError, "shape"),
        (lambda: ChoquetLayer(3)(np.ones(3)), TypeError, "ndarray"),
        (lambda: ChoquetLayer(3)(torch.ones(3) * 1j), TypeError, "complex"),
        (lambda: ChoquetLayer(3).capacity(1), ValueError, "below outputs=1"),
        (lambda: ChoquetLayer(3).capacity(-1), ValueError, "output must be"),
        (lambda: ChoquetLayer.from_capacity(cc.CapacityVariable(3)), TypeError, "a Capacity"),
        (lambda: ChoquetLayer.from_capacity(cc.Capacity.owa([1] * 30)), cc.TooLargeError, "limit"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_weights_that_are_not_finite_give_no_capacity():
    layer = ChoquetLayer(3)
    torch.nn.init.constant_(layer.weight, np.nan)
    with pytest.raises(ValueError, match="NaN"):
        layer.capacity()


def test_the_docstring_and_the_repr():
    failed, attempted = doctest.testmod(cvxchoquet.torch)
    assert attempted
    assert not failed
    layer = ChoquetLayer(["a", "b"])
    assert repr(layer) == "ChoquetLayer(['a', 'b'], k=2, outputs=1, monotone=True)"
