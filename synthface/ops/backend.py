"""Finds the compiled kernels for a device, and calls them there."""

from __future__ import annotations

import functools
import importlib
import os
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

if TYPE_CHECKING:
    from synthface.ops._kernels import Cpu, Cuda

CHOICES = ("auto", "reference", "avx512", "avx2", "baseline")
_CPU_NAMES = {"avx512": "AVX-512, 16 lanes", "avx2": "AVX2, 8 lanes", "baseline": "4 lanes"}


def _load(choice: str) -> tuple[Any, Cpu | None, str]:
    """Return the extension and its CPU kernels, or the reason for having neither."""
    if choice not in CHOICES:
        raise ValueError(f"SYNTHFACE_KERNELS must be one of {CHOICES}, got {choice!r}")
    if choice == "reference":
        return None, None, "SYNTHFACE_KERNELS is reference"
    try:
        module = importlib.import_module("synthface.ops._kernels")
    except ModuleNotFoundError:
        return None, None, "the extension was not built; it needs GCC or Clang"
    except ImportError as error:
        return None, None, f"the extension does not load: {error}"
    for kernels in module.supported_cpus():
        if choice in ("auto", kernels.name):
            return module, kernels, ""
    raise ValueError(f"SYNTHFACE_KERNELS is {choice}, which this processor or build lacks")


extension, cpu, _problem = _load(os.environ.get("SYNTHFACE_KERNELS") or "auto")
_cuda_problem: str = _problem or (
    "torch was built for ROCm" if torch.version.hip else extension.cuda_problem or ""
)


@functools.cache
def _cuda(index: int) -> Cuda | str:
    """Return a device's kernels, or the reason why they cannot run there."""
    try:
        with torch.cuda.device(index):
            kernels: Cuda = extension.Cuda()
    except RuntimeError as error:
        message = f"synthface runs its slower reference on cuda:{index}: {error}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        return str(error)
    return kernels


def is_built_for(tensor: Tensor) -> bool:
    """Whether the build has kernels for this kind of device. `torch.compile` can trace this."""
    return not _problem if tensor.is_cpu else tensor.is_cuda and not _cuda_problem


def kernels_for(tensor: Tensor) -> Cpu | Cuda | None:
    """Return the kernels that run on the tensor's device, if there are any."""
    if not is_built_for(tensor):
        return None
    kernels = cpu if tensor.is_cpu else _cuda(tensor.get_device())
    return None if isinstance(kernels, str) else kernels


def launch[Result](kernel: Callable[..., Result], tensor: Tensor, *arguments: Any) -> Result:
    """Call a kernel with torch's threads, or on the tensor's GPU and its current stream."""
    if tensor.is_cpu:
        return kernel(*arguments, torch.get_num_threads())
    index = tensor.get_device()
    stream = torch._C._cuda_getCurrentRawStream(index)
    if index == torch._C._cuda_getDevice():
        return kernel(*arguments, stream)
    with torch.cuda.device(index):
        return kernel(*arguments, stream)


def describe() -> dict[str, str]:
    """Say which code runs the operators on the CPU and on CUDA, and why if it is the reference."""
    on_cpu = f"fused kernels ({_CPU_NAMES[cpu.name]})" if cpu else f"reference ({_problem})"
    return {"cpu": on_cpu, "cuda": _describe_cuda()}


def _describe_cuda() -> str:
    if _cuda_problem:
        return f"reference ({_cuda_problem})"
    if not torch.cuda.is_available():
        return "unused (the kernels are built, but torch finds no CUDA device)"
    index = torch.cuda.current_device()
    name, kernels = torch.cuda.get_device_name(index), _cuda(index)
    if isinstance(kernels, str):
        return f"reference ({name}: {kernels})"
    sides = ", ".join(map(str, kernels.fused_sides)) or "none"
    return f"fused kernels ({name}; one-kernel spectrum at sizes: {sides})"
