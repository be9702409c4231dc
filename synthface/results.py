"""What a prediction returns."""

from dataclasses import dataclass
from typing import Literal

Verdict = Literal["synthetic", "real", "uncertain", "no_face", "error"]


@dataclass(frozen=True)
class FaceResult:
    """One face. Coordinates are pixels of the picture after its EXIF orientation is applied."""

    box: tuple[float, ...]  # left, top, right, bottom
    landmarks: tuple[tuple[float, ...], ...]  # (x, y) of the eyes, the nose and the mouth corners
    verdict: Verdict
    p_synthetic: float
    p_rgb: float | None  # None where the model lacks this branch, or a head on it.
    p_spectrum: float | None
    too_degraded: bool  # Too small or soft to judge, and so "uncertain".


@dataclass(frozen=True)
class Result:
    """One picture, with its faces from largest to smallest."""

    verdict: Verdict
    p_synthetic: float | None = None
    faces: tuple[FaceResult, ...] = ()
    error: str | None = None
    log_odds: float | None = None  # The same score as p_synthetic, but it never rounds to a tie.
