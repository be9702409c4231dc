"""MTCNN (Zhang et al. 2016) on facenet-pytorch's weights, with one network call a stage.

facenet-pytorch's own cascade calls the first network once a scale and cuts candidates out one by
one, and importing it loads torchvision. Here the pyramid is one canvas, and all candidates come
from a summed-area table at once.
"""

from collections.abc import Iterable, Sequence
from functools import cache
from importlib.metadata import distribution
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from synthface.runtime import inference

Floats = NDArray[np.float64]

WINDOW = 12  # The smallest face, in pixels, that the first network sees.
_PYRAMID_STEP = 0.709
_GAP = 4  # Grey around each level lets a window overhang a face that fills the frame.
_POOLS = {"pnet": (2, 0, 0), "rnet": (3, 3, 0), "onet": (3, 3, 2, 0)}
_PATCH_SIZES = {"rnet": 24, "onet": 48}
_CHUNK = 256
_LANES = 16
_STRIP_PIXELS = 100_000  # The first network is twice as fast on what fits in the cache.
CLEARLY_A_FACE = 14  # In evidence.


class Detections(NamedTuple):
    boxes: Floats  # (N, 4)
    landmarks: Floats  # (N, 5, 2)
    confidences: Floats  # The last network's probability.
    # The summed log-odds of two looks by each of the last two networks. Unlike the confidence, it
    # is reliably highest when the face is upright.
    evidence: Floats


_NOTHING = Detections(np.empty((0, 4)), np.empty((0, 5, 2)), np.empty(0), np.empty(0))


@cache
def _weights(net: str) -> dict[str, Tensor]:
    path = distribution("facenet-pytorch").locate_file(f"facenet_pytorch/data/{net}.pt")
    # `weights_only` refuses these files' old format. They are as trusted as any installed code.
    weights = torch.load(str(path), map_location="cpu", weights_only=False)
    # Filters of zeros fill the first layer's last SIMD vector, which makes it several times faster.
    spare = -len(weights["conv1.bias"]) % _LANES
    for name in "conv1.weight", "conv1.bias", "prelu1.weight":
        weights[name] = F.pad(weights[name], (0, 0) * (weights[name].ndim - 1) + (0, spare))
    weights["conv2.weight"] = F.pad(weights["conv2.weight"], (0, 0, 0, 0, 0, spare))
    return {
        name: value.contiguous(memory_format=torch.channels_last) if value.ndim == 4 else value
        for name, value in weights.items()
    }


def _run(net: str, x: Tensor) -> list[Floats]:
    """Return face probabilities, box offsets and, from the last network, landmarks."""
    weights, pools = _weights(net), _POOLS[net]

    def layer(name: str) -> tuple[Tensor, Tensor]:
        return weights[f"{name}.weight"], weights[f"{name}.bias"]

    for index, pool in enumerate(pools, 1):
        x = F.prelu(F.conv2d(x, *layer(f"conv{index}")), weights[f"prelu{index}.weight"])
        if net == "pnet" and pool:  # Faster than max_pool2d, which also finds indices.
            x = torch.maximum(x[:, :, 0::2], x[:, :, 1::2])
            x = torch.maximum(x[..., 0::2], x[..., 1::2])
        elif pool:
            x = F.max_pool2d(x, pool, 2, ceil_mode=True)
    depth = len(pools) + 1
    if net == "pnet":
        heads = [F.conv2d(x, *layer(f"conv{depth}_{head}"))[0].permute(1, 2, 0) for head in (1, 2)]
    else:
        x = F.linear(x.permute(0, 3, 2, 1).flatten(1), *layer(f"dense{depth}"))
        x = F.prelu(x, weights[f"prelu{depth}.weight"])
        heads = [F.linear(x, *layer(f"dense{depth + 1}_{head}")) for head in range(1, depth - 1)]
    heads[0] = torch.sigmoid(heads[0][..., 1] - heads[0][..., 0])
    return [head.double().numpy() for head in heads]


def _normalise(pixels: NDArray[np.uint8]) -> Tensor:
    return torch.from_numpy((pixels.astype(np.float32) - 127.5) / 128).permute(2, 0, 1)[None]


def overlaps(box: Floats, others: Floats, *, of_smaller: bool = False) -> Floats:
    """Intersection over union, or over the smaller area, of (left, top, right, bottom) boxes."""
    width, height = (
        np.minimum(box[..., axis + 2], others[..., axis + 2])
        - np.maximum(box[..., axis], others[..., axis])
        for axis in (0, 1)
    )
    shared = np.maximum(width, 0) * np.maximum(height, 0)
    area, areas = ((b[..., 2] - b[..., 0]) * (b[..., 3] - b[..., 1]) for b in (box, others))
    whole = np.minimum(area, areas) if of_smaller else area + areas - shared
    return np.asarray(shared / np.maximum(whole, 1e-9))


def suppress(boxes: Floats, scores: Floats, limit: float, *, of_smaller: bool = False) -> list[int]:
    """Greedy non-maximum suppression: the indices to keep, best first."""
    order = np.argsort(-scores, kind="stable")
    kept: list[int] = []
    while len(order):
        head, order = order[:_CHUNK], order[_CHUNK:]
        clashes = overlaps(boxes[head, None], boxes[head], of_smaller=of_smaller) > limit
        alive = np.ones(len(head), bool)
        for index in range(len(head)):
            if alive[index]:
                alive[index + 1 :] &= ~clashes[index, index + 1 :]
        kept += head[alive].tolist()
        if len(order):
            beaten = overlaps(boxes[head[alive], None], boxes[order], of_smaller=of_smaller) > limit
            order = order[~beaten.any(0)]
    return kept


def _moved(boxes: Floats, offsets: Floats) -> Floats:
    sides: Floats = np.tile(boxes[:, 2:] - boxes[:, :2], 2)
    return boxes + offsets * sides


def _squared(boxes: Floats) -> Floats:
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    reach = (boxes[:, 2:] - boxes[:, :2]).max(1, keepdims=True).clip(1) / 2
    return np.hstack([centres - reach, centres + reach])


def _even(length: int) -> int:
    return length + length % 2


def _slide(canvas: NDArray[np.uint8]) -> list[Floats]:
    """The first network's outputs at every second pixel, a strip of rows at a time."""
    rows, overlap = _even(max(32, _STRIP_PIXELS // canvas.shape[1])), WINDOW - 2
    return _joined(
        _run("pnet", _normalise(canvas[top : top + rows + overlap]))
        for top in range(0, len(canvas) - overlap, rows)
    )


def _joined(outputs: Iterable[list[Floats]]) -> list[Floats]:
    return [np.concatenate(parts) for parts in zip(*outputs, strict=True)]


def _propose(image: Image.Image, min_face: float, threshold: float) -> Floats:
    """Slide the first network over every scale, packed in columns on one canvas."""
    levels: list[tuple[int, int, Image.Image]] = []
    level, scale = image, WINDOW / min_face
    left, top, right, height = _GAP, _GAP, 0, 0
    while min(image.size) * scale >= WINDOW - _GAP:
        size = round(image.width * scale), round(image.height * scale)
        level = level.resize(size, Image.Resampling.BILINEAR)
        height = height or level.height + 2 * _GAP
        if top + level.height + _GAP > height:
            left, top = right + _GAP, _GAP
        levels.append((left, top, level))
        top, right = top + level.height + _GAP, max(right, left + level.width)
        scale *= _PYRAMID_STEP
    if not levels:
        return np.empty((0, 4))
    canvas = Image.new("RGB", (_even(right + _GAP + 1), _even(height + 1)), (128, 128, 128))
    for left, top, level in levels:
        canvas.paste(level, (left, top))

    scores, offsets = _slide(np.asarray(canvas))
    rows, columns = np.nonzero(scores > threshold)
    corners = np.stack([columns, rows], 1) * 2.0
    places = np.array([(x, y, *level.size) for x, y, level in levels], float)
    within = corners[:, None] + WINDOW / 2 - places[:, :2]
    hit, owner = np.nonzero(((within >= 0) & (within < places[:, 2:])).all(2))
    origin, zoom = corners[hit] - places[owner, :2], image.size / places[owner, 2:]
    windows = np.hstack([origin * zoom, (origin + WINDOW) * zoom])
    boxes = _squared(_moved(windows, offsets[rows[hit], columns[hit]]))
    return boxes[suppress(boxes, scores[rows[hit], columns[hit]], 0.6)]


def _summed_area(image: Image.Image) -> Tensor:
    table = torch.zeros(image.height + 1, image.width + 1, 3, dtype=torch.float64, device="cpu")
    table[1:, 1:] = _normalise(np.asarray(image))[0].permute(1, 2, 0)
    return table.cumsum_(0).cumsum_(1).permute(2, 0, 1)[None]


def _inspect(net: str, table: Tensor, boxes: Floats) -> list[Floats]:
    """Run a later network on area-averaged patches. Outside the picture they are grey.

    A box with its corners swapped gives the patch upside down.
    """
    size, outputs = _PATCH_SIZES[net], []
    steps = torch.linspace(0, 1, size + 1, dtype=torch.float64, device="cpu")
    for chunk in torch.from_numpy(boxes).split(_CHUNK // 4):
        xs, ys = (
            torch.lerp(chunk[:, axis, None], chunk[:, axis + 2, None], steps) * (2 / (length - 1))
            - 1
            for axis, length in enumerate(table.shape[:1:-1])
        )
        grid = torch.stack(torch.broadcast_tensors(xs[:, None], ys[:, :, None]), 3)
        sums = F.grid_sample(
            table, grid.flatten(0, 1)[None], padding_mode="border", align_corners=True
        ).view(3, len(chunk), size + 1, size + 1)
        cell_area = ((chunk[:, 2] - chunk[:, 0]) / size).square()[:, None, None]
        patches = (sums.diff(dim=2).diff(dim=3) / cell_area).transpose(0, 1)
        outputs.append(_run(net, patches.to(torch.float32, memory_format=torch.channels_last)))
    return _joined(outputs)


def _log_odds(scores: Floats) -> Floats:
    scores = scores.clip(1e-7, 1 - 1e-7)
    return np.log(scores / (1 - scores))


def _landmarks(boxes: Floats, points: Floats) -> Floats:
    sides = boxes[:, None, 2:] - boxes[:, None, :2]
    return boxes[:, None, :2] + points.reshape(-1, 2, 5).transpose(0, 2, 1) * sides


@inference()
def detect(image: Image.Image, min_face: float, thresholds: Sequence[float]) -> Detections:
    """Find upright faces. `thresholds` holds the probability that each network must exceed."""
    boxes = _propose(image, min_face, thresholds[0])
    if not len(boxes):
        return _NOTHING
    table = _summed_area(image)
    evidence = np.zeros(len(boxes))
    for net, threshold in ("rnet", thresholds[1]), ("onet", thresholds[2]):
        scores, offsets, *_ = _inspect(net, table, boxes)
        boxes, passed = _moved(boxes, offsets), np.flatnonzero(scores > threshold)
        kept = passed[suppress(boxes[passed], scores[passed], 0.6, of_smaller=net == "onet")]
        if not len(kept):
            return _NOTHING
        boxes, scores = _squared(boxes[kept]), scores[kept]
        evidence = evidence[kept] + _log_odds(scores)

    # A second look through the last network's own box steadies the landmarks. What is doubtful,
    # and looks more like a face upside down, is no upright face.
    again, offsets, points = _inspect("onet", table, boxes)
    scores = np.maximum(scores, again)
    evidence += _log_odds(again) + _log_odds(_inspect("rnet", table, boxes)[0])
    upright = evidence >= CLEARLY_A_FACE
    if not upright.all():
        upside_down = _inspect("onet", table, np.roll(boxes[~upright], 2, 1))[0]
        upright[~upright] = scores[~upright] >= upside_down
    found = _moved(boxes, offsets), _landmarks(boxes, points), scores, evidence
    return Detections(*(values[upright] for values in found))


@inference()
def detect_close_up(image: Image.Image) -> Detections:
    """The last network's best guess, however poor, at one face that fills the frame.

    The first two networks miss a masked or blurred face when they cannot see its outline.
    """
    table, side = _summed_area(image), min(image.size)
    shifts = np.array([(0, 0), (-0.12, 0), (0.12, 0), (0, -0.15)])
    centres = np.divide(image.size, 2) + side * shifts
    boxes = np.vstack(
        [
            np.hstack([centres - side * reach, centres + side * reach])
            for reach in (0.4, 0.525, 0.65)
        ]
    )
    scores, offsets, _ = _inspect("onet", table, boxes)
    best = np.argsort(-scores)[:4]
    boxes = np.vstack([boxes[best[:1]], _squared(_moved(boxes, offsets))[best]])
    scores, offsets, points = _inspect("onet", table, boxes)
    found = _moved(boxes, offsets), _landmarks(boxes, points), scores, _log_odds(scores)
    return Detections(*(values[[scores.argmax()]] for values in found))
