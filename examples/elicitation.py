"""
Choose a flat
=============

From a table in raw units and a few statements to a ranking, and how sure it is. The flats are
invented, and so is the buyer, who answers by a capacity of her own.
"""

import matplotlib.pyplot as plt
import pandas as pd

import cvxchoquet as cc
from cvxchoquet import plot

flats = pd.DataFrame(
    {
        "price": [410_000, 265_000, 230_000, 320_000, 285_000, 360_000, 340_000],
        "area": [118, 96, 38, 84, 61, 105, 70],
        "commute": [15, 55, 10, 28, 32, 40, 35],
        "noise": [62, 38, 66, 50, 58, 44, 55],
    },
    index=["loft", "cottage", "studio", "terrace", "basement", "duplex", "attic"],
)
e = cc.Elicitation(
    flats, directions={"price": -1, "commute": -1, "noise": -1}, grades=["no", "maybe", "yes"]
)
e.prefer("terrace", "loft")
e.assign("basement", "no")
e.assign("terrace", "yes")
e.require("price and area go together", lambda mu: mu.interaction("price", "area") >= 0.1)

# %%
# A statement that cannot hold is named, and can be taken back.
slip = e.prefer("attic", "terrace")
try:
    e.solve()
except cc.InfeasibleError as error:
    print(error)
e.retract(slip)

# %%
# What follows for sure, and what is likely.
_, (left, right) = plt.subplots(1, 2, figsize=(12, 4), layout="constrained")
plot.hasse(e.preferences(), left)
plot.acceptabilities(e.sample(random_state=0), right)
plt.show()

# %%
# Ask until one flat is necessarily the best.
buyer = cc.Capacity.from_moebius(
    {"price": 0.25, "area": 0.1, "commute": 0.25, "noise": 0.2, ("price", "area"): 0.2}
)
liking = dict(zip(flats.index, buyer.integral(e.problem.capacity.scale(flats)), strict=True))
while not e.preferences().necessary.all(axis=1).any():
    print("She says:", e.prefer(*sorted(e.next_question(), key=liking.get, reverse=True)))

solution = e.solve()
print(solution)
plot.explanation(solution.explain(*solution.ranking[:2]))
plt.show()
