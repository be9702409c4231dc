"""A forger that passes each sharp face through one of Stable Diffusion's autoencoders.

The face is reduced first. That is far cheaper, and the autoencoder's errors are then coarse
enough to outlast rescaling and JPEG, as a generator's errors in hair, teeth and eyes do.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import nn

from synthface.devices import fast_dtype
from synthface.extras import require
from synthface.faces import Pose
from synthface.mtcnn import Floats
from synthface.parallel import ordered_map
from synthface.preprocessing import Preprocessing, sharpness
from synthface.training.examine import surroundings
from synthface.training.pairs import Forgery, opened
from synthface.training.store import Record

AUTOENCODERS = ("stabilityai/sd-vae-ft-mse", "stabilityai/sdxl-vae")
# A soft face survives the autoencoder nearly unchanged, and would only teach false alarms.
_MIN_SHARPNESS = 0.08
_EYE_DISTANCES = (44, 76)
_SIDE_STEP = 32  # Faces are padded to a few sizes, so that they can share a batch.


class _Twin(NamedTuple):
    real: Record
    image: Image.Image
    landmarks: Floats
    autoencoder: int


class Reconstruct:
    def __init__(self, device: torch.device, sources: Sequence[str] = AUTOENCODERS) -> None:
        # These autoencoders can overflow float16.
        self.dtype = torch.bfloat16 if fast_dtype(device) == torch.bfloat16 else torch.float32
        self.device, self.sources = device, sources
        self.batch_size = 1 if device.type == "cpu" else 16

    @cached_property
    def autoencoders(self) -> list[nn.Module]:
        load = require("diffusers", "pairs", "reconstructing faces").AutoencoderKL.from_pretrained
        layout = torch.channels_last if self.device.type == "cpu" else torch.contiguous_format
        return [
            load(source, torch_dtype=self.dtype).to(self.device, memory_format=layout).eval()
            for source in self.sources
        ]

    def __call__(self, reals: Iterable[Record]) -> Iterator[Forgery]:
        waiting: dict[tuple[int, int], list[_Twin]] = defaultdict(list)
        with ThreadPoolExecutor() as threads:
            for twin in filter(None, ordered_map(threads, self._twin, reals, 4 * self.batch_size)):
                kind = twin.autoencoder, math.ceil(max(twin.image.size) / _SIDE_STEP) * _SIDE_STEP
                waiting[kind].append(twin)
                if len(waiting[kind]) == self.batch_size:
                    yield from self._forge(waiting.pop(kind), *kind)
        for kind, twins in waiting.items():
            yield from self._forge(twins, *kind)

    def _twin(self, real: Record) -> _Twin | None:
        image, landmarks, rng = opened(real)
        unit = Pose.of(landmarks).unit
        if unit < _EYE_DISTANCES[0]:
            return None
        largest = min(unit, _EYE_DISTANCES[1])
        target = _EYE_DISTANCES[0] + (largest - _EYE_DISTANCES[0]) * rng.random() ** 1.5
        image, landmarks = surroundings(image, landmarks, target)
        if sharpness(Preprocessing().crop(image, landmarks)) < _MIN_SHARPNESS:
            return None
        return _Twin(real, image, landmarks, int(rng.integers(len(self.sources))))

    def _forge(self, twins: list[_Twin], autoencoder: int, side: int) -> Iterator[Forgery]:
        padded = [
            np.pad(rgb, ((0, side - rgb.shape[0]), (0, side - rgb.shape[1]), (0, 0)), "reflect")
            for rgb in (np.asarray(twin.image) for twin in twins)
        ]
        originals = torch.from_numpy(np.stack(padded)).to(self.device).permute(0, 3, 1, 2)
        originals = originals.contiguous() / 127.5 - 1
        with torch.no_grad():
            fakes = self.autoencoders[autoencoder](originals.to(self.dtype)).sample.float()
        fakes += (originals - fakes).mean((2, 3), keepdim=True)  # A colour cast would be too easy.
        pixels = ((fakes.clamp(-1, 1) + 1) * 127.5).round().byte().permute(0, 2, 3, 1)
        for twin, fake in zip(twins, pixels.contiguous().cpu().numpy(), strict=True):
            image = Image.fromarray(fake).crop((0, 0, *twin.image.size))
            yield Forgery(twin.real, image, twin.landmarks, twin.image)
