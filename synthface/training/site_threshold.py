"""Fit the threshold for "synthetic" to a site's own real photos."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from synthface.models.checkpoint import Checkpoint
from synthface.results import Result
from synthface.training.calibrate import threshold_for


@dataclass(frozen=True)
class SiteFit:
    checkpoint: Checkpoint
    photos: int  # Different ones, with a face that can be judged.
    alarms_before: int
    alarms_after: int


def require_enough(photos: int, false_alarms: float) -> None:
    if not 0 < false_alarms < 0.5:
        raise ValueError(
            f"the false-alarm rate is a share between 0 and 0.5, such as 0.01; got {false_alarms:g}"
        )
    needed = math.ceil(round(1 / false_alarms, 6))
    if photos < needed:
        raise ValueError(
            f"a false-alarm rate of {100 * false_alarms:g}% needs at least {needed:,} different "
            f"real photos with a face that can be judged, and there are only {photos:,}"
        )


def fit_to_site(checkpoint: Checkpoint, results: Iterable[Result], false_alarms: float) -> SiteFit:
    """From a checkpoint's `results` on real photos, a copy that accuses this share of such."""
    # Equal scores come from copies of one photo, which add no evidence.
    scores = {
        result.log_odds
        for result in results
        if result.log_odds is not None and not all(face.too_degraded for face in result.faces)
    }
    require_enough(len(scores), false_alarms)
    # "Synthetic" is never said against the odds, even where the rate would allow it.
    threshold = max(0.0, threshold_for(list(scores), false_alarms))
    old = checkpoint.calibration
    new = replace(old, synthetic_above=threshold, real_below=min(old.real_below, threshold))
    note = {"site_threshold": {"false_alarms": false_alarms, "photos": len(scores)}}
    before, after = (sum(c.verdict(score) == "synthetic" for score in scores) for c in (old, new))
    fitted = replace(checkpoint, calibration=new, provenance=checkpoint.provenance | note)
    return SiteFit(fitted, len(scores), before, after)
