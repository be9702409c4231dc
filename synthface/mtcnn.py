"""MTCNN (Zhang et al. 2016) on facenet-pytorch's weights, with one network call a stage.

facenet-pytorch's own cascade calls the first network once a scale and cuts candidates out one by
one, and importing it loads torchvision. Here the pyramid is one canvas, and all candidates come
from a summed-area table at once.
"""

from collections.abc import Sequence
from functools import cache
from importlib.metadata import distribution

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

Floats = NDArray[np.float64]

WINDOW = 12  # The smallest face, in pixels, that the first network sees.
_PYRAMID_STEP = 0.709
_GAP = 4  # Grey around each level lets a window overhang a face that fills the frame.
_POOLS = {"pnet": (2, 0, 0), "rnet": (3, 3, 0), "onet": (3, 3, 2, 0)}
_CHUNK = 256


@cache
def _weights(net: str) -> dict[str, Tensor]:
    path = distribution("facenet-pytorch").locate_file(f"facenet_pytorch/data/{net}.pt")
    weights = torch.load(str(path), map_location="cpu", weights_only=True)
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
        if pool:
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
    sides = np.minimum(box[..., 2:], others[..., 2:]) - np.maximum(box[..., :2], others[..., :2])
    shared = sides.clip(0).prod(-1)
    area, areas = ((b[..., 2:] - b[..., :2]).prod(-1) for b in (box, others))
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
        beaten = overlaps(boxes[head[alive], None], boxes[order], of_smaller=of_smaller) > limit
        order = order[~beaten.any(0)]
    return kept


def _moved(boxes: Floats, offsets: Floats) -> Floats:
    return boxes + offsets * np.tile(boxes[:, 2:] - boxes[:, :2], 2)


def _squared(boxes: Floats) -> Floats:
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    reach = (boxes[:, 2:] - boxes[:, :2]).max(1, keepdims=True).clip(1) / 2
    return np.hstack([centres - reach, centres + reach])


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
    canvas = Image.new("RGB", (right + _GAP + 1, height + 1), (128, 128, 128))
    for left, top, level in levels:
        canvas.paste(level, (left, top))

    scores, offsets = _run("pnet", _normalise(np.asarray(canvas)))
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


def _inspect(net: str, table: Tensor, boxes: Floats, size: int) -> list[Floats]:
    """Run a later network on area-averaged patches. Outside the picture they are grey.

    A box with its corners swapped gives the patch upside down.
    """
    outputs = []
    for chunk in torch.from_numpy(boxes).split(_CHUNK):
        steps = torch.linspace(0, 1, size + 1, dtype=torch.float64, device="cpu")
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
    return [np.concatenate(parts) for parts in zip(*outputs, strict=True)]


@torch.inference_mode()
@torch.autocast("cpu", enabled=False)
def detect(
    image: Image.Image, min_face: float, thresholds: Sequence[float]
) -> tuple[Floats, Floats, Floats]:
    """Find upright faces: boxes (N, 4), landmarks (N, 5, 2) and confidences (N,)."""
    nothing = np.empty((0, 4)), np.empty((0, 5, 2)), np.empty(0)
    boxes = _propose(image, min_face, thresholds[0])
    if not len(boxes):
        return nothing
    table = _summed_area(image)
    for net, size, threshold in ("rnet", 24, thresholds[1]), ("onet", 48, thresholds[2]):
        scores, offsets, *_ = _inspect(net, table, boxes, size)
        boxes, scores = _moved(boxes, offsets)[scores > threshold], scores[scores > threshold]
        kept = suppress(boxes, scores, 0.6, of_smaller=net == "onet")
        boxes, scores = _squared(boxes[kept]), scores[kept]
        if not len(boxes):
            return nothing

    # A second look through the last network's own box steadies the landmarks. That network also
    # accepts many upside-down faces, but likes them better the right way up.
    count = len(boxes)
    again, offsets, points = _inspect("onet", table, np.vstack([boxes, np.roll(boxes, 2, 1)]), 48)
    scores = np.maximum(scores, again[:count])
    sides = boxes[:, None, 2:] - boxes[:, None, :2]
    landmarks = boxes[:, None, :2] + points[:count].reshape(-1, 2, 5).transpose(0, 2, 1) * sides
    upright = scores >= again[count:]
    return _moved(boxes, offsets[:count])[upright], landmarks[upright], scores[upright]
