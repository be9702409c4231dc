"""Fit a model's probabilities and thresholds to faces that it was not trained on."""

import math
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from synthface.calibration import Calibration
from synthface.mtcnn import Floats


def fit_scaling(logits: Tensor, labels: Tensor) -> tuple[float, float]:
    """Platt scaling with the classes weighted equally. The slope stays positive."""
    logits, synthetic = logits.double(), labels.bool()
    counts = torch.where(synthetic, synthetic.sum(), (~synthetic).sum()).double()
    # Platt's softened targets keep the fit finite when the classes separate.
    targets = torch.where(synthetic, counts + 1, 1) / (counts + 2)
    spread = logits.std().clamp_min(1e-6)
    log_slope, intercept = (torch.zeros((), dtype=torch.float64, requires_grad=True) for _ in "ab")
    optimizer = torch.optim.LBFGS(
        [log_slope, intercept], max_iter=100, line_search_fn="strong_wolfe"
    )

    def objective() -> Tensor:
        optimizer.zero_grad()
        scaled = log_slope.exp() * logits / spread + intercept
        loss = torch.nn.functional.binary_cross_entropy_with_logits(
            scaled, targets, 1 / counts, reduction="sum"
        )
        loss.backward()
        return loss

    optimizer.step(objective)
    return max((log_slope.exp() / spread).item(), 1e-3), intercept.item()


def threshold_for(scores: ArrayLike, rate: float) -> float:
    """The score that a new sample like these exceeds with a probability of at most `rate`.

    With fewer than 1 / rate scores no such bound exists, and this is the highest of them.
    """
    ordered: Floats = np.sort(np.asarray(scores, float))
    return float(ordered[min(len(ordered), math.ceil((len(ordered) + 1) * (1 - rate))) - 1])


def fit_calibration(
    logits: dict[str, Tensor], labels: Tensor, false_alarms: float = 0.005, misses: float = 0.05
) -> Calibration:
    """Say "synthetic" for `false_alarms` of real faces at most, and "real" for `misses` of fakes.

    Neither verdict is ever given against the odds.
    """
    scaled = Calibration({head: fit_scaling(values, labels) for head, values in logits.items()})
    log_odds = np.array([scaled.log_odds(logit) for logit in logits["joint"].tolist()])
    synthetic = labels.bool().numpy()
    return replace(
        scaled,
        real_below=min(0.0, -threshold_for(-log_odds[synthetic], misses)),
        synthetic_above=max(0.0, threshold_for(log_odds[~synthetic], false_alarms)),
    )
