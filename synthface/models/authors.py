"""Checkpoints saved by the code of paper 1's authors."""

import math
import warnings
from pathlib import Path

import torch
from torch import Tensor

from synthface.models.network import Architecture

# What such a file does not say of itself, given after its name: model.pth:dft.
KINDS = ("rgb", "dft", "cmfl", "bce")

_BACKBONE = "densenet161"
_STAGES = (
    "conv0", "norm0", "relu0", "pool0", "denseblock1", "transition1", "denseblock2", "transition2",
)  # fmt: skip
_RGB_SCALING = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


def convert(
    state: dict[str, Tensor], path: Path, kind: str | None
) -> tuple[Architecture, dict[str, Tensor]]:
    """Their weights under our names, with each head turned to mean "synthetic"."""
    state = {name.removeprefix("module."): value for name, value in state.items()}
    parts = {name.split(".")[0] for name in state}
    if parts == {"enc_rgb", "linear_rgb"}:
        if kind not in ("rgb", "dft"):
            raise ValueError(
                "it has one branch, and does not say whether that reads pixels or spectra: "
                f"load {path}:rgb or {path}:dft"
            )
        branch = "rgb" if kind == "rgb" else "spectrum"
        branches, heads = {"enc_rgb": branch}, {"linear_rgb": branch}
    elif parts == {"enc_rgb", "enc_f", "linear_rgb", "linear_f", "linear"}:
        if kind in ("rgb", "dft"):
            raise ValueError(f"it has two branches, so :{kind} does not apply")
        branches, heads = {"enc_rgb": "rgb", "enc_f": "spectrum"}, {"linear": "joint"}
        if kind != "bce":
            heads |= {"linear_rgb": "rgb", "linear_f": "spectrum"}
        if kind is None and _looks_untrained(state["linear_rgb.weight"]):
            warnings.warn(
                f"the branch heads of {path} look untrained, as BCE leaves them, so p_rgb and "
                f"p_spectrum may mean nothing: load {path}:bce to drop them, or {path}:cmfl",
                stacklevel=2,
            )
    else:
        raise ValueError("its state_dict is not that of one of paper 1's networks")

    weights = {name: torch.tensor(values).view(3, 1, 1) for name, values in _RGB_SCALING.items()}
    for name, value in state.items():
        part, rest = name.split(".", 1)
        if part in branches:
            stage, rest = rest.split(".", 1)
            weights[f"branches.{branches[part]}.{_STAGES[int(stage)]}.{rest}"] = value
        elif part in heads:
            weights[f"heads.{heads[part]}.{rest}"] = -value  # Their 1 means real.
    rgb, spectrum = (
        _BACKBONE if name in branches.values() else None for name in ("rgb", "spectrum")
    )
    return Architecture(rgb, spectrum, True, "joint" if kind == "bce" else "all"), weights


def _looks_untrained(weight: Tensor) -> bool:
    """Whether all of it is still inside the range that `nn.Linear` starts in."""
    return bool(weight.abs().max() <= 1 / math.sqrt(weight.shape[1]))
