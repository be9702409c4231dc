"""Find how small and how soft a face a model can judge, on faces outside the test split.

    python benchmarks/limits.py MODEL PREPARED

It shrinks validation and held-out faces step by step. Set `--min-eye-distance` and
`--min-sharpness` where the AUC falls away or false alarms rise.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from timing import print_table

from synthface import Detector
from synthface.faces import Pose
from synthface.preprocessing import sharpness, to_tensor
from synthface.training.augment import compressed, rescaled
from synthface.training.data import select_for
from synthface.training.metrics import auc
from synthface.training.recipe import Recipe
from synthface.training.store import Store


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    parser.add_argument("--per-source", type=int, default=12)
    args = parser.parse_args()
    detector, store = Detector.load(args.model), Store(args.data)
    model = detector.checkpoint
    recipe = replace(Recipe(**model.provenance["recipe"]), per_source=args.per_source)
    _, *parts = select_for(store, recipe)
    faces = [store.face(int(row)) for part in parts for row in part.rows]
    synthetic = np.concatenate([part.synthetic for part in parts]).astype(bool)

    def measured(eye_distance: int) -> list[object]:
        crops = []
        for image, landmarks in faces:
            small, points = rescaled(
                image, landmarks, min(1, eye_distance / Pose.of(landmarks).unit)
            )
            crops.append(model.preprocessing.crop(compressed(small, "JPEG", quality=85), points))
        scores = np.array([heads["joint"] for heads in detector.log_odds(map(to_tensor, crops))])
        flagged = scores > model.calibration.synthetic_above
        return [
            eye_distance,
            f"{np.median([sharpness(crop) for crop in crops]):.3f}",
            f"{auc(synthetic, scores):.3f}",
            *(f"{flagged[side].sum()} of {side.sum()}" for side in (synthetic, ~synthetic)),
        ]

    header = ["Eye distance", "Median sharpness", "AUC", "Fakes flagged", "Reals flagged"]
    print_table(header, map(measured, (8, 12, 16, 24, 40, 96)))


if __name__ == "__main__":
    main()
