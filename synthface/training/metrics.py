"""How well scores separate the classes. Higher scores and true labels mean synthetic.

Intervals are 95% ones. They cover the choice of test pictures, not the luck of training.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Curve = tuple[Floats, Floats]

RESAMPLES = 1000
_Z = 1.959964


@dataclass(frozen=True)
class Estimate:
    """A measured figure and its interval."""

    value: float
    low: float
    high: float
    is_rate: bool = False  # Rates read best as percentages.

    def __str__(self) -> str:
        if self.is_rate:
            return f"{self.value:.1%} ({100 * self.low:.1f} to {100 * self.high:.1f})"
        return f"{self.value:.3f} ({self.low:.3f} to {self.high:.3f})"


class Summary(NamedTuple):
    """A detection rate is None if one false alarm would already exceed its false-alarm rate."""

    auc: Estimate
    d_eer: Estimate
    detected_at_1_percent: Estimate | None
    detected_at_0_1_percent: Estimate | None


class _Ranking:
    """Scores sorted once, so that each resample costs only two weighted counts."""

    def __init__(self, labels: ArrayLike, scores: ArrayLike) -> None:
        self.synthetic, values = np.asarray(labels, bool), np.asarray(scores, float)
        if values.ndim != 1 or values.shape != self.synthetic.shape:
            raise ValueError(
                f"expected one score a label, got shapes {values.shape} and {self.synthetic.shape}"
            )
        if np.isnan(values).any():
            raise ValueError("the scores contain NaN")
        if self.synthetic.all() or not self.synthetic.any():
            raise ValueError("a ROC curve needs both real and synthetic pictures")
        _, self.level = np.unique(-values, return_inverse=True)

    def curve(self, weights: ArrayLike = 1) -> Curve:
        real, synthetic = (
            np.bincount(self.level + 1, members * weights).cumsum()
            for members in (~self.synthetic, self.synthetic)
        )
        return real / real[-1], synthetic / synthetic[-1]


def _area(curve: Curve) -> float:
    false_alarms, detections = curve
    return float((np.diff(false_alarms) * (detections[1:] + detections[:-1])).sum() / 2)


def _equal_error(curve: Curve) -> float:
    false_alarms, detections = curve
    return float(np.interp(1, false_alarms + detections, false_alarms))


def _detected(curve: Curve, allowed: float) -> float:
    false_alarms, detections = curve
    return float(detections[np.searchsorted(false_alarms, allowed, "right") - 1])


def roc(labels: ArrayLike, scores: ArrayLike) -> Curve:
    """False-alarm and detection rates from (0, 0) to (1, 1). Tied scores share one point."""
    return _Ranking(labels, scores).curve()


def auc(labels: ArrayLike, scores: ArrayLike) -> float:
    """The chance that a synthetic picture outscores a real one, a tie counting half."""
    return _area(roc(labels, scores))


def d_eer(labels: ArrayLike, scores: ArrayLike) -> float:
    """The error rate where false alarms equal misses, on the straight-line ROC curve."""
    return _equal_error(roc(labels, scores))


def detection_rate(labels: ArrayLike, scores: ArrayLike, false_alarms: float) -> float:
    """The most that one threshold detects with at most this rate of false alarms."""
    if not 0 <= false_alarms <= 1:
        raise ValueError(f"false_alarms must be from 0 to 1, got {false_alarms}")
    return _detected(roc(labels, scores), false_alarms)


def wilson(count: int, total: int) -> Estimate:
    """The rate `count / total` with Wilson's interval, which stays honest at 0 and at 100%."""
    if total <= 0 or not 0 <= count <= total:
        raise ValueError(f"{count} out of {total} is not a rate")
    reach = _Z * math.sqrt(count * (total - count) / total + _Z**2 / 4)
    low, high = ((count + _Z**2 / 2 + side * reach) / (total + _Z**2) for side in (-1, 1))
    return Estimate(count / total, low if count else 0.0, high if count < total else 1.0, True)


def summarise(
    labels: ArrayLike,
    scores: ArrayLike,
    groups: ArrayLike | None = None,
    *,
    resamples: int = RESAMPLES,
) -> Summary:
    """Every metric with a bootstrap interval.

    Pictures with one value in `groups`, such as the frames of a video, are drawn together.
    """
    ranking = _Ranking(labels, scores)

    def measure(weights: ArrayLike = 1) -> tuple[float, ...]:
        curve = ranking.curve(weights)
        return _area(curve), _equal_error(curve), _detected(curve, 0.01), _detected(curve, 0.001)

    draws = np.array([measure(w) for w in _resample(ranking.synthetic, groups, resamples)])
    area, equal_error, at_1, at_01 = (
        _estimate(value, draws[:, index], is_rate=index > 0)
        for index, value in enumerate(measure())
    )
    reals = np.count_nonzero(~ranking.synthetic)
    return Summary(
        area, equal_error, at_1 if reals >= 100 else None, at_01 if reals >= 1000 else None
    )


def auc_difference(
    labels: ArrayLike,
    scores: ArrayLike,
    baseline: ArrayLike,
    groups: ArrayLike | None = None,
    *,
    resamples: int = RESAMPLES,
) -> Estimate:
    """How far one model's AUC lies above another's on the same pictures, by a paired bootstrap."""
    first, second = _Ranking(labels, scores), _Ranking(labels, baseline)

    def measure(weights: ArrayLike = 1) -> float:
        return _area(first.curve(weights)) - _area(second.curve(weights))

    return _estimate(measure(), [measure(w) for w in _resample(first.synthetic, groups, resamples)])


def _estimate(value: float, draws: ArrayLike, is_rate: bool = False) -> Estimate:
    low, high = np.percentile(np.asarray(draws, float), [2.5, 97.5]).tolist()
    return Estimate(value, min(low, value), max(high, value), is_rate)


def _resample(
    synthetic: NDArray[np.bool_], groups: ArrayLike | None, resamples: int
) -> Iterator[NDArray[np.int64]]:
    """How often each picture is drawn, for each resample.

    Real, synthetic and mixed groups are drawn apart, so that no resample lacks a class.
    """
    keys = np.arange(len(synthetic)) if groups is None else np.asarray(groups)
    _, group = np.unique(keys, return_inverse=True)
    kind = np.sign(np.bincount(group, synthetic)) - np.sign(np.bincount(group, ~synthetic))
    strata = [np.flatnonzero(kind == value) for value in np.unique(kind)]
    rng = np.random.default_rng(0)
    for _ in range(resamples):
        drawn = np.concatenate([rng.choice(members, len(members)) for members in strata])
        yield np.bincount(drawn, minlength=len(kind))[group]
