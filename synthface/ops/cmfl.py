"""Cross modal focal loss."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

REDUCTIONS = ("none", "mean", "sum")


class Settings(NamedTuple):
    alpha_0: float
    alpha_1: float
    gamma: float
    lam: float
    reduction: str


def cmfl_reference(
    a: Tensor, b: Tensor, target: Tensor, joint: Tensor | None, settings: Settings
) -> Tensor:
    """Compute the loss in plain PyTorch, differentiable to any order."""
    dtype = torch.float64 if a.dtype == torch.float64 else torch.float32
    y = target.to(dtype)

    def cross_entropy(logits: Tensor) -> Tensor:
        logits = logits.to(dtype)
        return -(y * logsigmoid(logits) + (1 - y) * logsigmoid(-logits))

    def focal_term(own: Tensor, other: Tensor) -> Tensor:
        share = torch.sigmoid(other - own)
        own_miss, other_miss = -torch.expm1(-own), -torch.expm1(-other)
        one_minus_w = other_miss + (1 - other_miss) * (share * other_miss + (1 - share) * own_miss)
        return one_minus_w.clamp_min(1e-18).pow(settings.gamma) * own

    entropy_a, entropy_b = cross_entropy(a), cross_entropy(b)
    alpha = settings.alpha_0 + (settings.alpha_1 - settings.alpha_0) * y
    loss = alpha * (focal_term(entropy_a, entropy_b) + focal_term(entropy_b, entropy_a))
    if joint is not None:
        loss = (1 - settings.lam) * cross_entropy(joint) + settings.lam * loss
    if settings.reduction == "none":
        return loss
    return loss.mean() if settings.reduction == "mean" else loss.sum()


cmfl = cmfl_reference
