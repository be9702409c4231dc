"""From a network's logit to a probability and a verdict."""

import math
from dataclasses import dataclass, field

from synthface.results import Verdict


def sigmoid(logit: float) -> float:
    return math.exp(min(logit, 0)) / (1 + math.exp(-abs(logit)))


@dataclass(frozen=True)
class Calibration:
    """Probabilities assume that real and synthetic faces are equally likely beforehand."""

    # Slope and intercept for each head; a head without an entry is taken as it is.
    scaling: dict[str, tuple[float, float]] = field(default_factory=dict)
    # Thresholds are calibrated log-odds, since probabilities round to 1.
    real_below: float = 0.0
    synthetic_above: float = 0.0
    # Smaller or softer faces than these are "uncertain", whatever their score.
    min_eye_distance: float = 0.0
    min_sharpness: float = 0.0

    def log_odds(self, logit: float, head: str = "joint") -> float:
        slope, intercept = self.scaling.get(head, (1.0, 0.0))
        return slope * logit + intercept

    def can_judge(self, eye_distance: float, sharpness: float) -> bool:
        return eye_distance >= self.min_eye_distance and sharpness >= self.min_sharpness

    def verdict(self, log_odds: float) -> Verdict:
        if log_odds > self.synthetic_above:
            return "synthetic"
        return "real" if log_odds <= self.real_below else "uncertain"


def pooled_log_odds(log_odds: list[float]) -> float:
    """The log-odds that one of several faces is synthetic: the log of their mean odds.

    The highest score alone would raise a false alarm on nearly every large group.
    """
    top = max(log_odds)
    return top + math.log(sum(math.exp(value - top) for value in log_odds) / len(log_odds))
