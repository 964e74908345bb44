"""The time of a forward and backward pass of `ChoquetLayer`, beside a two-layer network.

The network has about as many parameters. The two take turns, and each one's fastest pass counts.
"""

import argparse
import time

import torch

from cvxchoquet.torch import ChoquetLayer

CRITERIA, ROWS = 16, 4_096


def count_parameters(model):
    return sum(parameter.numel() for parameter in model.parameters())


def milliseconds(model, X, y):
    model.zero_grad()
    X.grad = None
    start = time.perf_counter()
    torch.nn.functional.mse_loss(model(X), y).backward()
    return 1e3 * (time.perf_counter() - start)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compile", action="store_true", help="apply torch.compile to both")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    torch.set_num_threads(1)
    layer = ChoquetLayer(CRITERIA, k=2)
    hidden = round((count_parameters(layer) - 1) / (CRITERIA + 2))
    network = torch.nn.Sequential(
        torch.nn.Linear(CRITERIA, hidden), torch.nn.ReLU(), torch.nn.Linear(hidden, 1)
    )
    models = [layer, network]
    print("{} parameters in the layer, {} in the network".format(*map(count_parameters, models)))
    if arguments.compile:
        models = [torch.compile(model, fullgraph=True) for model in models]

    for gradients, of_inputs in [("parameters", False), ("parameters and inputs", True)]:
        X, y = torch.rand(ROWS, CRITERIA, requires_grad=of_inputs), torch.rand(ROWS, 1)
        turns = [
            [min(milliseconds(model, X, y) for _ in range(10)) for model in models]
            for _ in range(50)
        ]
        ours, theirs = map(min, zip(*turns, strict=True))
        print(
            f"gradients of the {gradients}: layer {ours:.2f} ms, network {theirs:.2f} ms, "
            f"ratio {ours / theirs:.2f}"
        )


if __name__ == "__main__":
    main()
