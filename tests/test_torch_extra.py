"""PyTorch is optional. This test runs with and without it."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.torch


def test_only_the_layer_imports_torch_and_its_error_names_the_extra():
    script = """
import sys
import cvxchoquet, cvxchoquet.plot
print("torch" in sys.modules)
sys.modules["torch"] = None
import cvxchoquet.torch
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout == "False\n"
    assert result.stderr.splitlines()[-1].startswith("ImportError: cvxchoquet.torch needs PyTorch")
    assert "torch extra" in result.stderr
