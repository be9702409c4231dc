"""Load a model and predict: the one place where the stages meet."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import torch
from PIL import Image

from synthface import video
from synthface.calibration import pooled_log_odds, sigmoid
from synthface.devices import resolve_device
from synthface.explanation import Explanation, explain
from synthface.faces import Face, Pose, find_faces
from synthface.images import ImageError, ImageInput, is_one_picture, load_image
from synthface.models.checkpoint import Checkpoint
from synthface.models.packed import for_prediction
from synthface.parallel import batches, ordered_map
from synthface.preprocessing import sharpness, to_tensor
from synthface.results import FaceResult, Result
from synthface.runtime import inference, start_worker

_CPU_BATCH, _ACCELERATOR_BATCH = 4, 32
_MOST_WORKERS = 8  # More would only wait for Python's lock, each holding a picture.


@dataclass(frozen=True)
class FaceCrop:
    """A face, cut out for one model. It is all that judging needs, so the picture can go."""

    face: Face
    pixels: torch.Tensor
    judgeable: bool


class Detector:
    """Tells whether the faces in a picture are synthetic. Threads may share one."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        device: str | torch.device | None = None,
        *,
        thorough: bool = False,
        float32: bool = False,
    ) -> None:
        self.device = resolve_device(device)
        self.checkpoint = checkpoint
        self.thorough = thorough
        self.float32 = float32
        self._network = for_prediction(checkpoint.network, self.device, float32=float32)
        # On a CPU each worker judges its own picture, and a few faces fill a core's cache.
        on_cpu = self.device.type == "cpu"
        self._faces_a_batch = _CPU_BATCH if on_cpu else _ACCELERATOR_BATCH
        self._pictures_a_batch = 1 if on_cpu else _ACCELERATOR_BATCH

    @classmethod
    def load(
        cls,
        model: str | os.PathLike[str] = "dual_cmfl",
        device: str | torch.device | None = None,
        *,
        thorough: bool = False,
        float32: bool = False,
    ) -> "Detector":
        """Load a shipped model by name, or a checkpoint by path, onto the best or named device.

        `thorough` also looks for tiny faces beside large ones. `float32` does without the CPU's
        16-bit products. Both cost time.
        """
        return cls(Checkpoint.load(model), device, thorough=thorough, float32=float32)

    def __reduce__(self) -> tuple[Any, ...]:
        # Packed weights cannot be pickled, and suit only this CPU.
        build = partial(type(self), thorough=self.thorough, float32=self.float32)
        return build, (self.checkpoint, self.device)

    def predict(self, image: ImageInput) -> Result:
        """Judge one picture. Raises `ImageError` if it cannot be read."""
        return self.judge([self.crops(image)])[0]

    def predict_many(self, images: Iterable[ImageInput]) -> Iterator[Result]:
        """Judge pictures lazily and in order. An unreadable one gets the verdict "error"."""
        return (result for (result,) in predict_together([self], images))

    def predict_video(
        self,
        path: str | os.PathLike[str],
        *,
        fps: float | None = None,
        max_frames: int | None = 300,
    ) -> video.VideoResult:
        """Judge `fps` frames a second (by default one), but no more than `max_frames` in all."""
        return video.predict_video([self], path, fps=fps, max_frames=max_frames)[0]

    def explain(self, image: ImageInput, *, max_maps: int | None = None) -> Explanation:
        """Judge one picture, and show for each face what its score rests on.

        An evidence map costs up to 36 passes of the network. With `max_maps`, only that many of
        the most suspicious faces get one.
        """
        return explain(self, self.crops(image), max_maps)

    def crops(self, image: ImageInput) -> list[FaceCrop]:
        """The faces of a picture as the network takes them, largest first."""
        return _cut_for_each([self], image)[0]

    def cut(self, picture: Image.Image, faces: Iterable[Face]) -> list[FaceCrop]:
        crops = []
        for face in faces:
            crop = self.checkpoint.preprocessing.crop(picture, face.landmarks)
            unit = Pose.of(face.landmarks).unit
            judgeable = self.checkpoint.calibration.can_judge(unit, sharpness(crop))
            crops.append(FaceCrop(face, to_tensor(crop), judgeable))
        return crops

    def judge(self, pictures: Sequence[Sequence[FaceCrop]]) -> list[Result]:
        """Run the network over the faces of several pictures at once."""
        log_odds = self.log_odds(crop.pixels for crops in pictures for crop in crops)
        return [self._result(crops, list(islice(log_odds, len(crops)))) for crops in pictures]

    def log_odds(self, crops: Iterable[torch.Tensor]) -> Iterator[dict[str, float]]:
        """Each head's calibrated log-odds of "synthetic", for each (3, H, W) crop."""
        calibration = self.checkpoint.calibration
        for batch in batches(crops, self._faces_a_batch):
            with inference(self.device.type):
                logits = self._network(torch.stack(batch).to(self.device))
                rows = torch.stack(list(logits.values()), 1).tolist()
            for row in rows:
                if not math.isfinite(sum(row)):
                    raise ValueError("the model's weights are damaged: its score is not finite")
                yield {
                    head: calibration.log_odds(logit, head)
                    for head, logit in zip(logits, row, strict=True)
                }

    def _result(self, crops: Sequence[FaceCrop], log_odds: list[dict[str, float]]) -> Result:
        if not crops:
            return Result("no_face")
        calibration = self.checkpoint.calibration
        scored = list(zip(crops, log_odds, strict=True))
        judged = [heads["joint"] for crop, heads in scored if crop.judgeable]
        faces = []
        for crop, heads in scored:
            verdict = calibration.verdict(heads["joint"]) if crop.judgeable else "uncertain"
            # Among many faces, one must clear a higher bar.
            if verdict == "synthetic":
                among_many = heads["joint"] - math.log(len(judged))
                verdict = verdict if calibration.verdict(among_many) == verdict else "uncertain"
            faces.append(
                FaceResult(
                    box=tuple(crop.face.box.round(1).tolist()),
                    landmarks=tuple(map(tuple, crop.face.landmarks.round(1).tolist())),
                    verdict=verdict,
                    p_synthetic=sigmoid(heads["joint"]),
                    p_rgb=sigmoid(heads["rgb"]) if "rgb" in heads else None,
                    p_spectrum=sigmoid(heads["spectrum"]) if "spectrum" in heads else None,
                    too_degraded=not crop.judgeable,
                )
            )
        pooled = pooled_log_odds(judged or [heads["joint"] for heads in log_odds])
        verdict = calibration.verdict(pooled) if judged else "uncertain"
        return Result(verdict, sigmoid(pooled), tuple(faces), log_odds=pooled)


# For one picture and one model: the result, or the crops while they wait for a batch to fill.
_Outcome = Result | list[FaceCrop]


def predict_together(
    detectors: Sequence[Detector], images: Iterable[ImageInput]
) -> Iterator[tuple[Result, ...]]:
    """Like `predict_many` with several models, decoding each picture and finding its faces once."""
    if not detectors:
        raise ValueError("at least one detector is needed")
    if is_one_picture(images):
        raise TypeError(
            f"expected several pictures, got one {type(images).__name__}: use predict(picture), "
            "put it in a list, or list a folder with synthface.folders.walk(folder)"
        )
    return _predict_together(detectors, iter(images))


def _predict_together(
    detectors: Sequence[Detector], images: Iterator[ImageInput]
) -> Iterator[tuple[Result, ...]]:
    workers = min(torch.get_num_threads(), _MOST_WORKERS)
    with ThreadPoolExecutor(workers, "synthface", start_worker) as pool:
        work = partial(_examine, detectors)
        outcomes = ordered_map(pool, work, map(_snapshot, images), 2 * workers)
        for batch in batches(outcomes, max(detector._pictures_a_batch for detector in detectors)):
            yield from zip(*map(_finish, detectors, zip(*batch, strict=True)), strict=True)


def _snapshot(image: ImageInput) -> ImageInput | ImageError:
    """Read now whatever the caller might close or refill before a worker gets to it."""
    try:
        return image if isinstance(image, str | os.PathLike | bytes) else load_image(image)
    except ImageError as error:
        return error


def _examine(detectors: Sequence[Detector], image: ImageInput | ImageError) -> list[_Outcome]:
    try:
        if isinstance(image, ImageError):
            raise image
        cut = _cut_for_each(detectors, image)
    except ImageError as error:
        return [Result("error", error=str(error))] * len(detectors)
    return [
        detector.judge([crops])[0] if detector._pictures_a_batch == 1 else crops
        for detector, crops in zip(detectors, cut, strict=True)
    ]


def _finish(detector: Detector, outcomes: Sequence[_Outcome]) -> list[Result]:
    judged = iter(detector.judge([crops for crops in outcomes if isinstance(crops, list)]))
    return [outcome if isinstance(outcome, Result) else next(judged) for outcome in outcomes]


def _cut_for_each(detectors: Sequence[Detector], image: ImageInput) -> list[list[FaceCrop]]:
    picture = load_image(image)
    faces = find_faces(picture, thorough=any(detector.thorough for detector in detectors))
    return [detector.cut(picture, faces) for detector in detectors]
