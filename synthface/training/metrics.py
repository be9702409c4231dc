"""How well scores separate the classes. Higher scores and true labels mean synthetic."""

import numpy as np
from numpy.typing import ArrayLike

from synthface.mtcnn import Floats


def roc(labels: ArrayLike, scores: ArrayLike) -> tuple[Floats, Floats]:
    """False-alarm and detection rates from (0, 0) to (1, 1). Tied scores share one point."""
    synthetic = np.asarray(labels, bool)
    if synthetic.all() or not synthetic.any():
        raise ValueError("a ROC curve needs both real and synthetic pictures")
    _, level = np.unique(-np.asarray(scores, float), return_inverse=True)
    false_alarms, detections = (
        np.r_[0, np.bincount(level, members).cumsum()] / members.sum()
        for members in (~synthetic, synthetic)
    )
    return false_alarms, detections


def auc(labels: ArrayLike, scores: ArrayLike) -> float:
    false_alarms, detections = roc(labels, scores)
    return float(np.diff(false_alarms) @ (detections[1:] + detections[:-1]) / 2)
