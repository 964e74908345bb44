"""
Learn utilities and a hierarchy
===============================

PyTorch learns a monotone utility of each feature, and Choquet integrals on two levels. The top
capacity is then refitted under a rule, as a convex problem. This needs the ``torch`` extra.

The planted score of a home needs both comfort and location. Comfort needs both size and light,
while either shops or transport make a good location. The noise has a standard deviation of 0.01.

Each utility is piecewise linear and rises from 0 to 1, so the whole network is monotone. Its
training is not convex, and may end in a local optimum. The refit is optimal given the lower level.
"""

import matplotlib.pyplot as plt
import numpy as np
import torch

import cvxchoquet as cc
from cvxchoquet.torch import ChoquetLayer

UTILITIES = {
    "size": lambda x: 1 - (1 - x) ** 3,
    "light": lambda x: x**2,
    "shops": lambda x: 3 * x**2 - 2 * x**3,
    "transport": lambda x: np.minimum(1.5 * x, 1),
}
GROUPS = {"comfort": ["size", "light"], "location": ["shops", "transport"]}
PIECES, STEPS = 12, 500


def planted(n_rows, rng):
    X = rng.random((n_rows, len(UTILITIES)))
    size, light, shops, transport = (f(x) for f, x in zip(UTILITIES.values(), X.T, strict=True))
    comfort = 0.2 * size + 0.2 * light + 0.6 * np.minimum(size, light)
    location = 0.3 * shops + 0.1 * transport + 0.6 * np.maximum(shops, transport)
    score = 0.4 * comfort + 0.1 * location + 0.5 * np.minimum(comfort, location)
    return X, score + 0.01 * rng.normal(size=n_rows)


class Hierarchy(torch.nn.Module):
    """Utilities, an integral for each group of two features, and an integral of the groups."""

    def __init__(self):
        super().__init__()
        self.rises = torch.nn.Parameter(torch.zeros(len(UTILITIES), PIECES))
        self.groups = torch.nn.ModuleList(ChoquetLayer(names) for names in GROUPS.values())
        self.top = ChoquetLayer(list(GROUPS))

    def utilities(self, X):
        ramps = (PIECES * X[..., None] - torch.arange(PIECES)).clamp(0, 1)
        return (ramps * self.rises.softmax(-1)).sum(-1)

    def group_scores(self, X):
        parts = zip(self.groups, self.utilities(X).split(2, -1), strict=True)
        return torch.cat([layer(part) for layer, part in parts], -1)

    def forward(self, X):
        return self.top(self.group_scores(X))[..., 0]


def error(prediction):
    return np.sqrt(np.mean((prediction - y_test) ** 2))


rng = np.random.default_rng(0)
(X, y), (X_test, y_test) = planted(1_000, rng), planted(2_000, rng)
rows, test_rows, targets = map(torch.tensor, (X, X_test, y))

torch.manual_seed(0)
network = Hierarchy().double()
optimizer = torch.optim.Adam(network.parameters(), lr=0.05, betas=(0.9, 0.9))
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
for _ in range(STEPS):
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(network(rows), targets).backward()
    optimizer.step()
    schedule.step()
network.requires_grad_(False)

# With the lower level fixed, the top capacity is an ordinary convex fit.
scores, test_scores = network.group_scores(rows).numpy(), network.group_scores(test_rows).numpy()
rule = {"location counts as much as comfort": lambda mu: mu.shapley(1) >= mu.shapley(0)}
refitted = cc.FuzzyMeasureRegressor(constraints=rule).fit(scores, y).capacity_

flat = cc.ChoquetRegressor(k=None).fit(X, y)
print(f"{'':<14}test RMSE  Shapley value of location (planted: 0.35)")
print(f"{'flat capacity':<14}{error(flat.predict(X_test)):>9.4f}")
for name, top in {"hierarchy": network.top.capacity(), "with the rule": refitted}.items():
    print(f"{name:<14}{error(top.integral(test_scores)):>9.4f}  {top.shapley()[1]:.3f}")

grid = np.linspace(0, 1, 10 * PIECES + 1)
learned = network.utilities(torch.tensor(grid)[:, None]).numpy()
_, axes = plt.subplots(2, 2, figsize=(6.4, 5), sharex=True, sharey=True, layout="constrained")
for ax, (name, utility), curve in zip(axes.flat, UTILITIES.items(), learned.T, strict=True):
    ax.plot(grid, curve, linewidth=2, label="learned")
    ax.plot(grid, utility(grid), "k--", linewidth=1, label="planted")
    ax.set(xlabel=name)
for ax in axes[:, 0]:
    ax.set(ylabel="utility")
axes[0, 0].legend()
plt.show()
