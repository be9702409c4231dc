"""Cross modal focal loss: the reference, the kernel calls and their registration."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from synthface.ops import backend, dispatch

REDUCTIONS = ("none", "mean", "sum")
MIN_ONE_MINUS_W = 1e-18  # keeps two derivatives of (1 - w)^gamma finite when gamma < 1


class Settings(NamedTuple):
    alpha_0: float
    alpha_1: float
    gamma: float
    lam: float
    reduction: str


def cmfl(a: Tensor, b: Tensor, target: Tensor, joint: Tensor | None, settings: Settings) -> Tensor:
    """Compute the loss of tensors that are known to share one shape and one device."""
    is_double = torch.float64 in (a.dtype, b.dtype, None if joint is None else joint.dtype)
    dtype = torch.float64 if is_double else torch.float32
    a, b, target = _cast(a, dtype), _cast(b, dtype), _cast(target, dtype)
    joint = None if joint is None else _cast(joint, dtype)
    loss: Tensor
    if target.requires_grad or dispatch.needs_reference(a):
        loss = cmfl_reference(a, b, target, joint, settings)
        if not dispatch.is_transformed() and not dispatch.needs_operator(a, b, target, joint):
            _check_target(target)
    elif dispatch.needs_operator(a, b, target, joint):
        loss = torch.ops.synthface.cmfl(a, b, target, joint, *settings)
    else:
        loss = _apply_eagerly(a, b, target, joint, settings)
    return loss


def cmfl_reference(
    a: Tensor, b: Tensor, target: Tensor, joint: Tensor | None, settings: Settings
) -> Tensor:
    """Compute the loss of tensors of one dtype in plain PyTorch, differentiable to any order."""
    y = torch.where((target >= 0) & (target <= 1), target, math.nan)

    def cross_entropy(logits: Tensor) -> Tensor:
        return -(y * logsigmoid(logits) + (1 - y) * logsigmoid(-logits))

    def focal_term(own: Tensor, other: Tensor) -> Tensor:
        # 1 - w as a sum of positive terms, with miss = 1 - p_t and share = p_own / (p_a + p_b).
        share = torch.sigmoid(other - own)
        own_miss, other_miss = -torch.expm1(-own), -torch.expm1(-other)
        one_minus_w = other_miss + (1 - other_miss) * (share * other_miss + (1 - share) * own_miss)
        return one_minus_w.clamp_min(MIN_ONE_MINUS_W).pow(settings.gamma) * own

    entropy_a, entropy_b = cross_entropy(a), cross_entropy(b)
    alpha = settings.alpha_0 * (1 - y) + settings.alpha_1 * y
    loss = alpha * (focal_term(entropy_a, entropy_b) + focal_term(entropy_b, entropy_a))
    if joint is not None:
        loss = (1 - settings.lam) * cross_entropy(joint) + settings.lam * loss
    if settings.reduction == "none":
        return loss.contiguous()
    return loss.mean() if settings.reduction == "mean" else loss.sum()


def _reference_gradients(
    grad: Tensor, a: Tensor, b: Tensor, target: Tensor, joint: Tensor | None, settings: Settings
) -> list[Tensor]:
    def loss(a: Tensor, b: Tensor, joint: Tensor | None = None) -> Tensor:
        return cmfl_reference(a, b, target, joint, settings)

    pull_back = torch.func.vjp(loss, *_logits(a, b, joint))[1]
    return [gradient.contiguous() for gradient in pull_back(grad)]


def _cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor if tensor.dtype == dtype else tensor.to(dtype)


def _logits(a: Tensor, b: Tensor, joint: Tensor | None) -> list[Tensor]:
    return [a, b] if joint is None else [a, b, joint]


def _check_target(target: Tensor) -> None:
    # On a GPU, looking would stall the stream; the loss is NaN there instead.
    if target.is_cpu and not ((target >= 0) & (target <= 1)).all():
        lowest, highest = target.detach().aminmax()
        raise ValueError(f"target must lie in [0, 1], got values from {lowest:g} to {highest:g}")


def _addresses(tensors: list[Tensor]) -> list[int]:
    """Return the four addresses that a kernel takes; the last, of the joint head, may be null."""
    return [tensor.data_ptr() for tensor in tensors] + [0] * (4 - len(tensors))


def _kernel_inputs(a: Tensor, b: Tensor, target: Tensor, joint: Tensor | None) -> list[Tensor]:
    tensors = (a, b, target) if joint is None else (a, b, target, joint)
    dtype = a.dtype
    return [dispatch.dense(tensor, dtype) for tensor in tensors]


def _empty_loss(a: Tensor, reduction: str) -> Tensor:
    return a.new_empty(a.shape if reduction == "none" else ())


def _forward(
    a: Tensor, b: Tensor, target: Tensor, joint: Tensor | None, settings: Settings
) -> Tensor:
    kernels = backend.kernels_for(a)
    if kernels is None:
        return cmfl_reference(a, b, target, joint, settings)
    inputs, count = _kernel_inputs(a, b, target, joint), a.numel()
    loss = _empty_loss(a, settings.reduction)
    size = kernels.partial_sums(count)
    sums = a.new_empty(size, dtype=torch.float64) if size else None
    problem = _addresses(inputs), count, a.dtype == torch.float64, settings
    outputs = loss.data_ptr(), 0 if sums is None else sums.data_ptr()
    if math.isnan(backend.launch(kernels.cmfl_forward, a, *problem, *outputs)):
        _check_target(target)
    return loss


def _backward(
    grad: Tensor, a: Tensor, b: Tensor, target: Tensor, joint: Tensor | None, settings: Settings
) -> tuple[list[Tensor], float | None]:
    """Return the logits' gradients and, from the CPU kernel, the reduced loss."""
    kernels = backend.kernels_for(a)
    if kernels is None:
        return _reference_gradients(grad, a, b, target, joint, settings), None
    inputs, upstream = _kernel_inputs(a, b, target, joint), dispatch.dense(grad, a.dtype)
    gradients = [torch.empty_like(inputs[0]) for _ in inputs[1:]]
    problem = _addresses(inputs), a.numel(), a.dtype == torch.float64, settings
    outputs = _addresses([upstream, *gradients])
    return gradients, backend.launch(kernels.cmfl_backward, a, *problem, outputs)


def _input_gradients(
    ctx: Any, grad: Tensor, early_gradients: list[Tensor] | None = None
) -> tuple[Tensor | None, ...]:
    tensors: tuple[Tensor, Tensor, Tensor, Tensor | None] = ctx.saved_tensors
    # Grad mode means a double backward, and a gradient without storage is a batched one.
    if torch.is_grad_enabled() or dispatch.is_transformed() or not torch._C._has_storage(grad):
        gradients = _reference_gradients(grad, *tensors, ctx.settings)
    elif dispatch.needs_operator(grad, *tensors):
        gradients = torch.ops.synthface.cmfl_backward(grad, *tensors, *ctx.settings)
    elif early_gradients:
        gradients = early_gradients if grad.item() == 1 else [x * grad for x in early_gradients]
    else:
        gradients = _backward(grad, *tensors, ctx.settings)[0]
    return gradients[0], gradients[1], None, gradients[2] if len(gradients) == 3 else None


class _EagerCmfl(torch.autograd.Function):
    """The registered operator without the dispatcher, which costs more than the kernels."""

    @staticmethod
    def forward(
        ctx: Any, a: Tensor, b: Tensor, target: Tensor, joint: Tensor | None, settings: Settings
    ) -> Tensor:
        ctx.save_for_backward(a, b, target, joint)
        ctx.settings, ctx.early_gradients = settings, None
        if not (a.is_cpu and settings.reduction != "none" and any(ctx.needs_input_grad)):
            return _forward(a, b, target, joint, settings)
        # The CPU is bound by arithmetic, nearly all of which the loss shares with its gradients.
        loss = a.new_ones(())
        ctx.early_gradients, value = _backward(loss, a, b, target, joint, settings)
        if value is None or not abs(value) < 1e38:
            return _forward(a, b, target, joint, settings)  # for its errors and overflow
        return loss.fill_(value)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        # Autograd may write to what it is given, so a second backward computes its own.
        early_gradients, ctx.early_gradients = ctx.early_gradients, None
        return *_input_gradients(ctx, grad, early_gradients), None


# The Python half of `apply` only serves torch.func, whose calls never come here.
_apply_eagerly = vars(torch._C._FunctionBase)["apply"].__get__(None, _EagerCmfl)


def _check_operands(a: Tensor, *others: Tensor | None) -> None:
    """Guard the kernels against a direct call of a registered operator."""
    if a.dtype not in (torch.float32, torch.float64) or any(
        other is not None
        and (other.shape, other.dtype, other.device) != (a.shape, a.dtype, a.device)
        for other in others
    ):
        raise ValueError("the operands must share one shape, device and float32 or float64 dtype")


def _operator(a: Tensor, b: Tensor, target: Tensor, joint: Tensor | None, *settings: Any) -> Tensor:
    _check_operands(a, b, target, joint)
    return _forward(a, b, target, joint, Settings(*settings))


def _backward_operator(
    grad: Tensor, a: Tensor, b: Tensor, target: Tensor, joint: Tensor | None, *settings: Any
) -> list[Tensor]:
    _check_operands(a, b, target, joint)
    _check_operands(_empty_loss(a, settings[-1]), grad)
    return _backward(grad, a, b, target, joint, Settings(*settings))[0]


def _fake_gradients(
    grad: Tensor, a: Tensor, b: Tensor, target: Tensor, joint: Tensor | None, *settings: Any
) -> list[Tensor]:
    return [a.new_empty(a.shape) for _ in _logits(a, b, joint)]


def _save_operands(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:4])
    ctx.settings = Settings(*inputs[4:])


def _register() -> None:
    library = dispatch.library
    operands = (
        "Tensor a, Tensor b, Tensor target, Tensor? joint, "
        "float alpha_0, float alpha_1, float gamma, float lam, str reduction"
    )
    library.define(f"cmfl({operands}) -> Tensor")
    library.define(f"cmfl_backward(Tensor grad, {operands}) -> Tensor[]")
    library.impl("cmfl", _operator, "CompositeExplicitAutograd")
    library.impl("cmfl_backward", _backward_operator, "CompositeExplicitAutograd")
    torch.library.register_fake(
        "synthface::cmfl", lambda a, *rest: _empty_loss(a, rest[-1]), lib=library
    )
    torch.library.register_fake("synthface::cmfl_backward", _fake_gradients, lib=library)
    torch.library.register_autograd(
        "synthface::cmfl",
        lambda ctx, grad: (*_input_gradients(ctx, grad), *[None] * len(Settings._fields)),
        setup_context=_save_operands,
        lib=library,
    )


_register()
