"""Data, options and output that the reproduction scripts share."""

import argparse
import csv
import sys
import time
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed

REGRESSION = [
    "concrete",
    "real_estate",
    "fish_toxicity",
    "aquatic_toxicity",
    "red_wine",
    "white_wine",
    "energy",
    "yacht",
    "airfoil",
    "istanbul",
]
MONOTONE = ["dbs", "cpu", "bcc", "mpg", "esl", "mmg", "era", "lev", "cev"]


def parse_options(description, sets=None, repeats=None):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="the data folder")
    if sets:
        parser.add_argument("--sets", nargs="+", choices=sets, default=sets)
        parser.add_argument("--repeats", type=int, default=repeats, help="shuffles or splits a set")
        parser.add_argument("--seed", type=int, default=0)
        parser.add_argument("--jobs", type=int, default=-1)
    options = parser.parse_args()
    if not (options.data / "published").is_dir():
        parser.error(f"no data in {options.data}. docs/accuracy.md describes the folder.")
    return options


def read_table(path):
    table = np.loadtxt(path, delimiter=",", skiprows=1)
    return table[:, :-1], table[:, -1]


def read_published(options, name):
    with (options.data / "published" / name).open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def z_scored(values):
    return (values - values.mean(axis=0)) / values.std(axis=0)


def timed_fit(model, X, y):
    start = time.perf_counter()
    model.fit(X, y)
    return time.perf_counter() - start


def run_all(function, tasks, jobs):
    """The results of function(*task), in order, with a progress bar."""
    results = []
    for result in Parallel(jobs, return_as="generator")(delayed(function)(*t) for t in tasks):
        results.append(result)
        bar = ("#" * (30 * len(results) // len(tasks))).ljust(30, ".")
        print(f"\r[{bar}] {len(results)}/{len(tasks)}", end="", file=sys.stderr, flush=True)
    print(file=sys.stderr)
    return results


def print_table(title, header, rows):
    """A Markdown table."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    print(f"\n{title}\n")
    for row in [header, ["-" * width for width in widths], *rows]:
        cells = (cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        print(f"| {' | '.join(cells)} |")
