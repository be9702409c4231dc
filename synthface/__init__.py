"""Tell whether a face picture is synthetic."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from synthface import losses as losses
    from synthface.detector import Detector as Detector
    from synthface.explanation import Explanation as Explanation
    from synthface.images import ImageError as ImageError
    from synthface.losses import cmfl_loss as cmfl_loss
    from synthface.masks import mask_crop as mask_crop
    from synthface.masks import mask_patch as mask_patch
    from synthface.masks import wear_mask as wear_mask
    from synthface.ops.spectrum import spectrum as spectrum
    from synthface.results import FaceResult as FaceResult
    from synthface.results import Result as Result
    from synthface.video import VideoResult as VideoResult
    from synthface.video_frames import VideoError as VideoError

__version__ = "0.1.0"

# Names load on first use, so that `synthface --help` and the loss pay for nothing else.
_HOMES = {
    "Detector": "detector",
    "Explanation": "explanation",
    "FaceResult": "results",
    "ImageError": "images",
    "Result": "results",
    "VideoError": "video_frames",
    "VideoResult": "video",
    "cmfl_loss": "losses",
    "mask_crop": "masks",
    "mask_patch": "masks",
    "spectrum": "ops.spectrum",
    "wear_mask": "masks",
}
__all__ = ["losses", *_HOMES]


def __getattr__(name: str) -> Any:
    if name == "losses":
        return import_module("synthface.losses")
    if name not in _HOMES:
        raise AttributeError(f"module 'synthface' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"synthface.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
