"""Cross modal focal loss (George and Marcel, CVPR 2021) on logits."""

from __future__ import annotations

import math
from collections.abc import Sequence

from torch import Tensor, nn

from synthface.ops.cmfl import REDUCTIONS, Settings, cmfl

__all__ = ["CMFL", "cmfl_loss"]


def cmfl_loss(
    logits_a: Tensor,
    logits_b: Tensor,
    target: Tensor,
    joint_logits: Tensor | None = None,
    alpha: float | Sequence[float] = 1.0,
    gamma: float = 3.0,
    lam: float = 0.5,
    reduction: str = "mean",
) -> Tensor:
    """Return the cross modal focal loss of two branches that classify the same samples.

    Each branch's cross entropy is scaled down where the other branch is already right.

    Args:
        logits_a: One branch's logits, of any shape.
        logits_b: The other branch's logits, of the same shape.
        target: Labels in [0, 1] of the same shape: bool, integer or soft.
        joint_logits: The joint head's logits. With them the loss is
            `(1 - lam) * BCE(joint) + lam * (CMFL(a, b) + CMFL(b, a))`;
            without, `CMFL(a, b) + CMFL(b, a)`.
        alpha: The weight of the CMFL terms, or a pair of weights for targets 0 and 1.
        gamma: The focusing exponent; 0 gives plain cross entropy.
        lam: The share of the CMFL terms when there is a joint head.
        reduction: "mean", "sum" or "none".

    Returns:
        The loss: float64 if any logits are float64, otherwise float32.
    """
    settings = _checked_settings(alpha, gamma, lam, reduction)
    _check_tensors(logits_a, logits_b, target, joint_logits)
    return cmfl(logits_a, logits_b, target, joint_logits, settings)


class CMFL(nn.Module):
    """`cmfl_loss` as a module."""

    def __init__(
        self,
        alpha: float | Sequence[float] = 1.0,
        gamma: float = 3.0,
        lam: float = 0.5,
        reduction: str = "mean",
    ) -> None:
        super().__init__()
        _checked_settings(alpha, gamma, lam, reduction)
        self.alpha = alpha
        self.gamma = gamma
        self.lam = lam
        self.reduction = reduction

    def forward(
        self, logits_a: Tensor, logits_b: Tensor, target: Tensor, joint_logits: Tensor | None = None
    ) -> Tensor:
        settings = self.alpha, self.gamma, self.lam, self.reduction
        return cmfl_loss(logits_a, logits_b, target, joint_logits, *settings)

    def extra_repr(self) -> str:
        return (
            f"alpha={self.alpha}, gamma={self.gamma}, lam={self.lam}, reduction={self.reduction!r}"
        )


def _checked_settings(
    alpha: float | Sequence[float], gamma: float, lam: float, reduction: str
) -> Settings:
    weights = tuple(alpha) if isinstance(alpha, (tuple, list)) else (alpha, alpha)
    try:
        alpha_0, alpha_1 = weights
        alpha_0, alpha_1 = float(alpha_0), float(alpha_1)
    except (TypeError, ValueError):
        raise ValueError(f"alpha must be a number or a pair of numbers, got {alpha!r}") from None
    if not (0 <= alpha_0 < math.inf and 0 <= alpha_1 < math.inf):
        raise ValueError(f"alpha must be finite and at least 0, got {alpha!r}")
    if not 0 <= gamma < math.inf:
        raise ValueError(f"gamma must be finite and at least 0, got {gamma!r}")
    if not 0 <= lam <= 1:
        raise ValueError(f"lam must lie in [0, 1], got {lam!r}")
    if reduction not in REDUCTIONS:
        raise ValueError(f"reduction must be one of {REDUCTIONS}, got {reduction!r}")
    return Settings(alpha_0, alpha_1, float(gamma), float(lam), reduction)


def _check_tensors(
    logits_a: Tensor, logits_b: Tensor, target: Tensor, joint_logits: Tensor | None
) -> None:
    named = {"logits_a": logits_a, "logits_b": logits_b, "target": target}
    if joint_logits is not None:
        named["joint_logits"] = joint_logits
    for name, tensor in named.items():
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name} must be a tensor, got {type(tensor).__name__}")
    shape, device = logits_a.shape, logits_a.device
    for name, tensor in named.items():
        if tensor.shape != shape:
            raise ValueError(
                f"{name} has shape {tuple(tensor.shape)} but logits_a has shape "
                f"{tuple(shape)}; they must match, as the loss never broadcasts"
            )
        if tensor.device != device:
            raise ValueError(f"{name} is on {tensor.device} but logits_a is on {device}")
        if name != "target" and not tensor.is_floating_point():
            raise TypeError(f"{name} must be floating-point, got {tensor.dtype}")
    if target.is_complex():
        raise TypeError(f"target must be real, got {target.dtype}")
