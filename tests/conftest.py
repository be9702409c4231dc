"""Tests marked `gpu` are skipped without a CUDA device, or fail if SYNTHFACE_REQUIRE_GPU=1."""

import os

import pytest
import torch


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        if os.environ.get("SYNTHFACE_REQUIRE_GPU") == "1":
            pytest.fail("SYNTHFACE_REQUIRE_GPU is set, but torch finds no CUDA device")
        pytest.skip("needs a CUDA device")
