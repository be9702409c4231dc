"""Which prepared faces a run uses, in what order, and how they become batches."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from synthface.mtcnn import Floats
from synthface.preprocessing import Preprocessing
from synthface.training.augment import Augmentation, unchanged
from synthface.training.recipe import Recipe
from synthface.training.store import Store

Ints = NDArray[np.int64]

_PAIRED_SHARE = 0.8  # The rest leaves room for real faces that have no fake.

# A row's `turn` pairs the nth synthetic face of a group with the nth real one. The real twin of a
# made fake counts with the other real faces of its source.
_SELECT = """
WITH matching AS (
    SELECT *, row_number() OVER (PARTITION BY synthetic, source, generator ORDER BY digest) AS place
    FROM pictures WHERE id IN (SELECT id FROM faces) AND ({where})
), numbered AS (
    SELECT *,
        row_number() OVER (PARTITION BY group_name, synthetic, generator ORDER BY name) AS turn,
        dense_rank() OVER (
            ORDER BY synthetic, source,
                CASE WHEN synthetic OR split != 'pairs' THEN generator ELSE '' END
        ) AS stratum
    FROM matching WHERE ? = 0 OR place <= ?
)
SELECT id, synthetic, stratum,
    max(CASE WHEN NOT synthetic AND group_name != '' THEN id ELSE -1 END)
        OVER (PARTITION BY group_name, turn)
FROM numbered ORDER BY name
"""


@dataclass(frozen=True)
class Selection:
    """Faces of a store, as parallel arrays: 32 bytes a face."""

    rows: Ints
    synthetic: Ints
    stratum: Ints  # One number for each class, source and generator.
    partner: Ints  # The row of a real face in the same group, or -1.

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def weights(self) -> Floats:
        """Each face's share of its class. A source counts by the square root of its size,
        since variety teaches more than volume."""
        weights = np.bincount(self.stratum)[self.stratum] ** -0.5
        return np.asarray(weights / np.bincount(self.synthetic, weights)[self.synthetic])

    def __getitem__(self, index: NDArray[np.int64 | np.bool_]) -> "Selection":
        return Selection(*(column[index] for column in vars(self).values()))


def select(store: Store, where: str, *values: object, per_source: int = 0) -> Selection:
    """The faces whose row of `pictures` meets an SQL condition."""
    cursor = store.query(_SELECT.format(where=where), *values, per_source, per_source)
    return Selection(*np.fromiter(cursor, np.dtype((np.int64, 4))).T)


def select_for(store: Store, recipe: Recipe) -> tuple[Selection, Selection, Selection]:
    """A recipe's training, validation and held-out faces. The test split is in none of them."""
    store.require_known("source", [*recipe.sources, *recipe.hold_out])
    listed = "IN (SELECT value FROM json_each(?))"
    usable = f"source {listed} AND NOT (source {listed} OR generator {listed})"
    every = [name for (name,) in store.query("SELECT DISTINCT source FROM pictures")]
    wanted = [*recipe.sources, *recipe.hold_out] if recipe.sources else every
    values = [json.dumps(names) for names in (wanted, *[recipe.exclude] * 2, recipe.hold_out)]
    seen = f"{usable} AND source NOT {listed}"
    learnt = f"{seen} AND (split = 'train' OR split = 'pairs' AND generator = ?)"
    unseen = f"{usable} AND source {listed} AND split IN ('train', 'val')"
    return (
        select(store, learnt, *values, recipe.pairs, per_source=recipe.per_source),
        select(store, f"{seen} AND split = 'val'", *values, per_source=recipe.per_source),
        select(store, unseen, *values, per_source=recipe.per_source),
    )


def equal_classes(faces: Selection, seed: int) -> Selection:
    """Cut the larger class to the size of the smaller."""
    rng = np.random.default_rng(seed)
    classes = [rng.permutation(np.flatnonzero(faces.synthetic == label)) for label in (0, 1)]
    count = min(map(len, classes))
    return faces[np.sort(np.concatenate([members[:count] for members in classes]))]


def plan_epoch(faces: Selection, recipe: Recipe, epoch: int) -> Ints:
    """An epoch's samples in order, as rows of (face, label, augmentation seed).

    It depends on nothing but its arguments, which is what makes resuming exact.
    """
    rng = np.random.default_rng([recipe.seed, epoch])
    if recipe.balance == "classes":
        faces = equal_classes(faces, recipe.seed)
        size = recipe.epoch_size or len(faces)
        faces = faces[np.resize(rng.permutation(len(faces)), size)]
        return np.stack([faces.rows, faces.synthetic, rng.integers(2**62, size=size)], 1)

    pairs = max(1, (recipe.epoch_size or len(faces)) // 2)
    real, synthetic = (
        faces[rng.choice(len(faces), pairs, p=faces.weights * (faces.synthetic == label))]
        for label in (0, 1)
    )
    # A fake made from a real face mostly comes with it, and both get the same augmentation.
    paired = (synthetic.partner >= 0) & (rng.random(pairs) < _PAIRED_SHARE)
    real_rows = np.where(paired, synthetic.partner, real.rows)
    rows = np.stack([real_rows, synthetic.rows], 1).ravel()
    return np.stack([rows, np.tile([0, 1], pairs), rng.integers(2**62, size=pairs).repeat(2)], 1)


def plan_in_order(faces: Selection, seeds: Ints | None = None) -> Ints:
    """Each face once, for scoring."""
    return np.stack([faces.rows, faces.synthetic, faces.rows if seeds is None else seeds], 1)


def in_batches(plan: Ints, size: int) -> Iterator[Ints]:
    return (plan[start : start + size] for start in range(0, len(plan), size))


def share_of(batch: Ints, rank: int, world: int) -> Ints:
    """One process's part of a batch. With too few faces it borrows one, since it must still step.

    Plans alternate the classes. Dealt out in turn, they would give a process one class only, and
    batch normalisation would then remove the very difference that is to be learnt.
    """
    return np.array_split(batch, world)[min(rank, len(batch) - 1)]


class Crops(Dataset[tuple[Tensor, Tensor]]):
    """Turns rows of a plan into a batch: (N, H, W, 3) uint8 crops and (N,) labels."""

    def __init__(
        self, store: Store, preprocessing: Preprocessing, augment: Augmentation = unchanged
    ) -> None:
        self.store, self.preprocessing, self.augment = store, preprocessing, augment

    def __getitem__(self, samples: Sequence[Sequence[int]]) -> tuple[Tensor, Tensor]:
        crops = [
            self.augment(
                *self.store.face(int(row)), self.preprocessing, np.random.default_rng(seed)
            )
            for row, _, seed in samples
        ]
        labels = torch.tensor([float(label) for _, label, _ in samples])
        return torch.from_numpy(np.stack([np.asarray(crop) for crop in crops])), labels

    def load(
        self, batches: Iterable[Ints], device: torch.device, workers: int
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield (N, 3, H, W) channels-last uint8 crops and their labels, on `device`."""
        loader = DataLoader(
            self,
            batch_size=None,
            sampler=batches,
            num_workers=workers,
            pin_memory=device.type == "cuda",
            generator=torch.Generator(),
        )
        for crops, labels in loader:
            crops, labels = (part.to(device, non_blocking=True) for part in (crops, labels))
            yield crops.permute(0, 3, 1, 2), labels
