"""Fit a model's probabilities and thresholds to faces that it was not trained on."""

import math
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from synthface.calibration import Calibration
from synthface.mtcnn import Floats

_MISSES = 0.1  # The most synthetic faces to call real, as a share.
_LEAST_ODDS_FOR_ALARM = math.log(9)  # Never "synthetic" below a probability of 0.9.


def fit_scaling(logits: Tensor, synthetic: Tensor, weights: Tensor) -> tuple[float, float]:
    """Platt scaling with the classes weighted equally. The slope stays positive."""
    logits = logits.double()
    weights = weights / torch.where(synthetic, weights[synthetic].sum(), weights[~synthetic].sum())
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
            scaled, targets, weights, reduction="sum"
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
    logits: dict[str, Tensor],
    labels: Tensor,
    false_alarms: float = 0.005,
    parts: Tensor | None = None,
) -> Calibration:
    """Fit each head's probability, and the thresholds of the verdicts.

    `parts` numbers sets of faces that matter equally whatever their sizes, such as familiar and
    unfamiliar sources. The false-alarm rate holds in every one of them.
    """
    synthetic = labels.bool()
    cells = 2 * (torch.zeros_like(labels) if parts is None else parts).long() + synthetic
    weights = 1 / cells.bincount()[cells].double()
    scaled = Calibration({head: fit_scaling(x, synthetic, weights) for head, x in logits.items()})
    log_odds = np.array([scaled.log_odds(logit) for logit in logits["joint"].tolist()])
    alarms, misses = [_LEAST_ODDS_FOR_ALARM], [0.0]
    for cell in cells.unique().tolist():
        if cell % 2:
            misses.append(-threshold_for(-log_odds[(cells == cell).numpy()], _MISSES))
        else:
            alarms.append(threshold_for(log_odds[(cells == cell).numpy()], false_alarms))
    return replace(scaled, real_below=min(misses), synthetic_above=max(alarms))
