"""Decides how a call reaches a kernel: directly, through a registered operator, or not at all."""

from __future__ import annotations

import sys

import torch
from torch import Tensor
from torch.autograd import forward_ad

from synthface.ops import backend

library = torch.library.Library("synthface", "DEF")

_PLAIN_TYPES = (Tensor, torch.nn.Parameter)


def is_exporting_onnx() -> bool:
    if torch.compiler.is_dynamo_compiling():
        return False
    onnx = sys.modules.get("torch.onnx")
    return onnx is not None and bool(onnx.is_in_onnx_export())


def is_transformed() -> bool:
    """Whether `torch.func`, forward-mode differentiation or a JIT trace is under way.

    They need plain PyTorch: a forward derivative of a registered operator is silently zero.
    """
    return bool(
        torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or torch.jit.is_tracing()  # type: ignore[attr-defined]
    )


def needs_reference(tensor: Tensor) -> bool:
    return not backend.is_built_for(tensor) or is_transformed()


def needs_operator(*tensors: Tensor | None) -> bool:
    """Whether something traces or intercepts the call; otherwise the dispatcher is only a cost."""
    if torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack():
        return True
    for tensor in tensors:  # noqa: SIM110, as a generator would double the cost
        if tensor is not None and type(tensor) not in _PLAIN_TYPES:
            return True
    return False


def dense(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """Return the tensor as a kernel expects to find it at its address."""
    if tensor.dtype != dtype:
        tensor = tensor.to(dtype)
    # Lazily negated tensors and autograd's storage-free zeros do not hold their values.
    if tensor.is_neg() or not tensor.data_ptr():
        tensor = torch.empty_like(tensor).copy_(tensor)
    return tensor.contiguous()
