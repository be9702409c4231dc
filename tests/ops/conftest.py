import pytest
import torch

from synthface.ops import backend

CUDA = pytest.param("cuda", marks=pytest.mark.gpu)


def use_path(name, monkeypatch):
    """Make `name` the code that runs the operators, and return its device."""
    torch.manual_seed(0)
    if name == "cuda":
        assert backend.describe()["cuda"].startswith("fused"), backend.describe()
        return "cuda"
    try:
        _, kernels, problem = backend._load(name)
    except ValueError as error:
        pytest.skip(str(error))
    if problem and name != "reference":
        pytest.skip(problem)
    monkeypatch.setattr(backend, "cpu", kernels)
    monkeypatch.setattr(backend, "_problem", problem)
    return "cpu"


@pytest.fixture(params=["avx512", "avx2", "baseline", "reference", CUDA])
def device(request, monkeypatch):
    """Every implementation in turn."""
    return use_path(request.param, monkeypatch)


@pytest.fixture(params=["auto", CUDA])
def kernel_device(request, monkeypatch):
    """The default kernels of each device, for tests of what surrounds them."""
    return use_path(request.param, monkeypatch)


@pytest.fixture
def cpu_kernels(monkeypatch):
    use_path("auto", monkeypatch)


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
