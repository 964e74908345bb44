"""The code in the README, the docs, the docstrings and the examples runs."""

import doctest
import re
import runpy
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
import pytest

import cvxchoquet as cc
from cvxchoquet import export, plot

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# A Python block, and the text block right after it that shows what it prints.
BLOCK = re.compile(r"```python\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)
# The site's code blocks are 708 px wide, which is about 90 characters. Fonts differ in width.
WIDEST_LINE = 80
CI_SCRIPT = (ROOT / ".ci" / "run").read_text(encoding="utf-8")
TEST_COMMAND = re.search(r"(?m)^# The README's test command.*\n(.*)", CI_SCRIPT)[1]
IMPORTS_TORCH = re.compile(r"(?m)^(import|from) (cvxchoquet\.)?torch\b")
HAS_TORCH = find_spec("torch") is not None


def marked(page):
    needs_torch = IMPORTS_TORCH.search(page.read_text(encoding="utf-8"))
    return pytest.param(page, marks=[pytest.mark.torch] if needs_torch else [])


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.mark.parametrize("page", list(map(marked, PAGES)), ids=lambda page: page.name)
def test_pages_run_print_what_they_show_and_link_to_what_exists(page, capsys):
    text, namespace = page.read_text(encoding="utf-8"), {}
    for code, shown in BLOCK.findall(text):
        if IMPORTS_TORCH.search(code) and not HAS_TORCH:
            continue
        exec(code, namespace)
        printed = capsys.readouterr().out
        # Three dots stand for omitted lines, and for digits that depend on the processor.
        pattern = ".*".join(map(re.escape, re.split(r" *\.\.\.", shown)))
        assert not shown or re.fullmatch(pattern, printed, re.DOTALL), printed
    for link in re.findall(r"\]\(([\w./]+)[#)]", text):
        assert (page.parent / link).exists(), link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_blocks_fit_the_width_of_the_site(page):
    blocks = re.findall(r"(?ms)^ *```\S*\n(.*?)^ *```", page.read_text(encoding="utf-8"))
    lines = [line for block in blocks for line in block.splitlines() if line != TEST_COMMAND]
    assert [line for line in lines if len(line) > WIDEST_LINE] == []


def test_the_reference_names_everything_public():
    listed = (ROOT / "docs" / "reference.rst").read_text(encoding="utf-8")
    public = [*cc.__all__, *plot.__all__, *export.__all__, "ChoquetLayer"]
    assert sorted(re.findall(r"(?m)^   (\w+)$", listed)) == sorted(public)
    text = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    classes = [cc.Capacity, cc.CapacityVariable, cc.Problem]
    members = [name for kind in classes for name in dir(kind) if not name.startswith("_")]
    assert [name for name in members if not re.search(rf"\b{name}\b", text)] == []


def test_docstring_examples():
    names = {**vars(cc), "cp": cp, "np": np}
    failed, attempted = doctest.testmod(cc, globs=names)
    assert attempted > 10
    assert not failed


def test_ci_runs_the_readmes_test_command():
    assert TEST_COMMAND in (ROOT / "README.md").read_text(encoding="utf-8").splitlines()


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("quickstart", r"with the rule +0\.4\d+ +0\.8\d+ +2\.0(.|\n)*25% by its water"),
        ("explanations", r"age +held rising"),
        ("constrained_fit", r"share of bmi 0\.400"),
        ("compare_solvers", r"OSQP +objective"),
        ("new_regularizer", r"100 +[\d.]+ +0\n"),
        ("poisson_rule", r"with the rule +1\.100(.|\n)*costs \d"),
        ("elicitation", r"contradicts dominance(.|\n)*She says(.|\n)*cottage +1 "),
        ("sparse_capacity", r"round 1: \d\d interactions\n.*\nround 3: 3 interactions"),
        ("portfolio", r"5\.47% for a mix, 5\.72% for one index"),
        ("fusion", r"fusion, k=1 +0\.0\d+ +0\.9[78].*\nfusion +0\.0\d+ +0\.9[78]"),
        pytest.param(
            "learned_utilities",
            r"flat capacity +0\.0[3-9].*\nhierarchy +0\.01(.|\n)*with the rule +0\.0\d+ +0\.500",
            marks=[pytest.mark.torch, pytest.mark.skipif(not HAS_TORCH, reason="needs PyTorch")],
        ),
    ],
)
def test_examples(script, expected, capsys, monkeypatch):
    monkeypatch.setattr(plt, "show", lambda: None)
    runpy.run_path(str(ROOT / "examples" / f"{script}.py"), run_name="__main__")
    assert re.search(expected, capsys.readouterr().out)
    assert plt.get_fignums()


@pytest.mark.parametrize(
    ("script", "name"),
    [
        ("ridge_tables", "yacht"),
        ("choquistic_table", "esl"),
        ("defaults_regression", "real_estate"),
        ("defaults_classification", "esl"),
    ],
)
def test_the_papers_scripts(data_folder, script, name):
    options = ["--data", data_folder, "--sets", name, "--repeats", "1", "--jobs", "1"]
    command = [sys.executable, ROOT / "examples" / "papers" / f"{script}.py", *options]
    result = subprocess.run(command, capture_output=True, encoding="utf-8")
    assert re.search(rf"\| {name} +\| 0\.\d", result.stdout), result.stderr
