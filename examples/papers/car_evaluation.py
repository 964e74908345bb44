"""Importances and interactions on the car evaluation data, as in the choquistic slides."""

import matplotlib.pyplot as plt
from common import parse_options, read_table

import cvxchoquet as cc
import cvxchoquet.plot

NAMES = ["low price", "low upkeep", "doors", "seats", "luggage space", "safety"]

X, y = read_table(parse_options(__doc__).data / "monotone" / "cev.csv")
model = cc.ChoquisticClassifier(k=None, scaling=None, directions=1).fit(X, y)
capacity = model.capacity_.renamed(NAMES)
print(capacity.summary())

figure, (left, right) = plt.subplots(
    1, 2, figsize=(10, 4), width_ratios=[4, 5], layout="constrained"
)
cvxchoquet.plot.importances(capacity, left)
cvxchoquet.plot.interactions(capacity, right)
figure.savefig("car_evaluation.png", dpi=110)
