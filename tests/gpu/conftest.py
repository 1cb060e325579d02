import functools
import os

import pytest
import torch

from tests.gpu.hardware import IS_REAL
from tests.gpu.trainers import write_data

if IS_REAL:  # as `deterministic` does, but before the first test starts cuBLAS
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")


@pytest.fixture(scope="session", autouse=True)
def needs_a_gpu():
    if IS_REAL and not torch.cuda.is_available():
        pytest.skip(f"needs a GPU, and torch {torch.__version__} sees none")


@pytest.fixture(autouse=True)
def any_kernels_again():
    yield
    if torch.are_deterministic_algorithms_enabled():
        torch.use_deterministic_algorithms(False)


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return functools.cache(lambda model: write_data(model, tmp_path_factory.mktemp(model)))
