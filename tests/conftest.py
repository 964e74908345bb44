import json
import os
from pathlib import Path

# Tests run in several processes, which the threads of BLAS and OpenMP would only slow down.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")
os.environ.setdefault("SCIPY_ARRAY_API", "1")  # or scikit-learn skips one of its checks

import numpy as np
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_folder():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the reference data folder ../shared/data is absent")
    return folder


@pytest.fixture(scope="session")
def kappalab(data_folder):
    return json.loads((data_folder / "kappalab.json").read_text(encoding="utf-8"))


@pytest.fixture(scope="session")
def table(data_folder):
    def read(name):
        values = np.loadtxt(data_folder / f"{name}.csv", delimiter=",", skiprows=1)
        return values[:, :-1], values[:, -1]

    return read


@pytest.fixture(params=["CLARABEL", "OSQP"])
def solver(request):
    return request.param
