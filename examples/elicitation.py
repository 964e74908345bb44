"""
Choose a flat
=============

A capacity from a buyer's statements alone, with no training data.
"""

import cvxpy as cp
import matplotlib.pyplot as plt

import cvxchoquet as cc
from cvxchoquet import plot

criteria = ["price", "space", "commute", "quiet"]
flats = {  # invented satisfactions, from 0 to 10
    "loft": [3, 9, 8, 4],
    "cottage": [8, 7, 2, 9],
    "studio": [9, 2, 9, 3],
    "terrace": [6, 6, 6, 6],
    "basement": [7, 4, 5, 3],
}

mu = cc.CapacityVariable(criteria, k=2)
score = {name: mu.integral(row) for name, row in flats.items()}
problem = cc.Problem(
    objective={"variance": mu.variance()},
    constraints={
        "monotone": cc.monotone(mu),
        "normalized": mu.total == 1,
        "terrace beats loft": score["terrace"] >= score["loft"] + 0.5,
        "loft beats studio": score["loft"] >= score["studio"] + 0.5,
        "price and space go together": mu.interaction("price", "space") >= 0.1,
        "quiet counts": mu.shapley("quiet") >= 0.1,
        "price is nearly everything": mu.shapley("price") >= 0.8,
    },
)

try:
    problem.solve()
except cc.InfeasibleError as error:
    print(error)

most = cc.Problem(constraints={n: c for n, c in problem.constraints.items() if "nearly" not in n})
print(f"The other statements allow price at most {most.bounds(mu.shapley('price'))[1]:.2f}.\n")
del problem.constraints["price is nearly everything"]
problem.constraints["price comes first"] = mu.shapley("price") >= mu.shapley()

scores = mu.integral(list(flats.values()))
expert = cc.Capacity.additive({"price": 0.4, "space": 0.3, "commute": 0.2, "quiet": 0.1})
print(f"{'':<18}" + "".join(f"{name:>10}" for name in flats))
for principle, term in [
    ("minimum variance", mu.variance()),
    ("maximum entropy", -mu.entropy()),
    ("minimum distance", cc.distance(mu, expert)),
    (
        "maximum margin",
        -cp.minimum(score["terrace"] - score["loft"], score["loft"] - score["studio"]),
    ),
]:
    problem.objective, problem.tiebreak = {principle: term}, cc.ridge(mu)
    problem.solve()
    print(f"{principle:<18}" + "".join(f"{value:10.2f}" for value in scores.value))

print("\nWhat the statements leave open")
for name, low, high in zip(criteria, *problem.bounds(mu.shapley()), strict=True):
    print(f"  importance of {name}: {low:z.2f} to {high:.2f}")
necessary, possible = problem.preferences(scores)
for a, name in enumerate(flats):
    surely = [other for b, other in enumerate(flats) if necessary[a, b] and a != b]
    never = [other for b, other in enumerate(flats) if not possible[a, b]]
    print(f"  {name}: always matches {', '.join(surely) or '-'}; never {', '.join(never) or '-'}")

plot.lattice(mu.value).set_title("The capacity of the widest margin")
plt.show()
