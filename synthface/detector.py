"""Load a model and predict: the one place where the stages meet."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import torch
from PIL import Image

from synthface.calibration import pooled_log_odds, sigmoid
from synthface.devices import resolve_device
from synthface.faces import Face, Pose, find_faces
from synthface.images import ImageError, ImageInput, load_image
from synthface.models.checkpoint import Checkpoint
from synthface.preprocessing import sharpness, to_tensor
from synthface.results import FaceResult, Result

_BATCH = 16


@dataclass(frozen=True)
class FaceCrop:
    """A face, cut out for one model. It is all that judging needs, so the picture can go."""

    face: Face
    pixels: torch.Tensor
    judgeable: bool


class Detector:
    """Tells whether the faces in a picture are synthetic."""

    def __init__(self, checkpoint: Checkpoint, device: str | torch.device | None = None) -> None:
        self.device = resolve_device(device)
        self.checkpoint = checkpoint
        self._network = checkpoint.network.eval().to(self.device)

    @classmethod
    def load(
        cls, model: str | os.PathLike[str] = "dual_cmfl", device: str | torch.device | None = None
    ) -> "Detector":
        """Load a shipped model by name, or a checkpoint by path, onto the best or named device."""
        return cls(Checkpoint.load(model), device)

    def predict(self, image: ImageInput) -> Result:
        """Judge one picture. Raises `ImageError` if it cannot be read."""
        picture = load_image(image)
        return self.judge([self.cut(picture, find_faces(picture))])[0]

    def predict_many(self, images: Iterable[ImageInput]) -> Iterator[Result]:
        """Judge pictures lazily and in order. An unreadable one gets the verdict "error"."""
        remaining = iter(images)
        while batch := list(islice(remaining, _BATCH)):
            for image in batch:
                try:
                    yield self.predict(image)
                except ImageError as error:
                    yield Result("error", error=str(error))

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
        log_odds = self._log_odds([crop.pixels for crops in pictures for crop in crops])
        return [self._result(crops, list(islice(log_odds, len(crops)))) for crops in pictures]

    def _log_odds(self, crops: list[torch.Tensor]) -> Iterator[dict[str, float]]:
        calibration = self.checkpoint.calibration
        for start in range(0, len(crops), _BATCH):
            with torch.inference_mode(), torch.autocast(self.device.type, enabled=False):
                logits = self._network(torch.stack(crops[start : start + _BATCH]).to(self.device))
                rows = torch.stack(list(logits.values()), 1).tolist()
            for row in rows:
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
        return Result(
            calibration.verdict(pooled) if judged else "uncertain", sigmoid(pooled), tuple(faces)
        )
