"""Picture and landmarks -> network input. Training and prediction both come through here."""

from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image

from synthface.faces import Pose, cut_out
from synthface.masks import cut_above_mask, mask_patch
from synthface.mtcnn import Floats

VIEWS = ("face", "mask_crop", "mask_patch")


@dataclass(frozen=True)
class Preprocessing:
    """How a model wants its faces. These settings travel inside its checkpoint."""

    size: int = 224
    view: str = "face"
    extent: float = 2.7  # The side of a face crop, in distances between the eyes.

    def __post_init__(self) -> None:
        if self.view not in VIEWS:
            raise ValueError(f"view must be one of {', '.join(VIEWS)}, got {self.view!r}")
        if not 32 <= self.size <= 2048:
            raise ValueError(f"size must be from 32 to 2048 pixels, got {self.size}")

    def crop(self, image: Image.Image, landmarks: Floats) -> Image.Image:
        """A square around the face or, for the "mask_crop" view, a band half as high."""
        if self.view == "mask_crop":
            return cut_above_mask(image, landmarks, self.extent, (self.size, self.size // 2))
        if self.view == "mask_patch":
            image = mask_patch(image, landmarks)
        pose = Pose.of(landmarks)
        centre = pose.point(0, 0.25)
        return cut_out(image, centre, pose.angle, self.extent * pose.unit, (self.size, self.size))


def to_tensor(crop: Image.Image) -> torch.Tensor:
    """A crop as (3, H, W) uint8."""
    return torch.from_numpy(np.array(crop)).permute(2, 0, 1)


def sharpness(crop: Image.Image) -> float:
    """Fine detail over contrast in the middle of a crop. Enlarging and blurring lower it."""
    width, height = crop.size
    middle = (width / 8, height / 8, width * 7 / 8, height * 7 / 8)
    grey = np.asarray(crop.convert("L").resize((84, 84), Image.Resampling.BOX, middle), np.float32)
    around = grey[:-2, 1:-1] + grey[2:, 1:-1] + grey[1:-1, :-2] + grey[1:-1, 2:]
    return float((grey[1:-1, 1:-1] - around / 4).std() / (grey.std() + 1))
