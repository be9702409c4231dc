"""What the packed network's speed costs: its scores against plain float32 PyTorch on the CPU.

    python benchmarks/precision.py DATA [--model dual_cmfl] [--task synthesis] [--count 300]

DATA is a manifest, of which a seeded sample of the val split is used.
"""

import argparse
import random
from pathlib import Path

import numpy as np
import torch
from timing import hardware, print_table

from synthface import Detector
from synthface.calibration import sigmoid
from synthface.training.manifest import read_entries
from synthface.training.metrics import auc


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="dual_cmfl")
    parser.add_argument("--task", default="synthesis")
    parser.add_argument("--count", type=int, default=300)
    args = parser.parse_args()
    detector = Detector.load(args.model)
    network, calibration = detector.checkpoint.network, detector.checkpoint.calibration
    entries = [e for e in read_entries(args.data) if (e.split, e.task) == ("val", args.task)]
    labels, plain, packed = [], [], []
    for entry in random.Random(0).sample(entries, args.count):
        for crop in detector.crops(entry.path)[:1]:
            labels.append(entry.synthetic)
            plain.append(calibration.log_odds(network(crop.pixels[None])["joint"].item()))
            packed.append(detector.judge([[crop]])[0].log_odds)
    moves = np.abs([sigmoid(a) - sigmoid(b) for a, b in zip(plain, packed, strict=True)])
    changed = np.not_equal(*(list(map(calibration.verdict, x)) for x in (plain, packed))).sum()
    print(f"{hardware(detector.device)}\n")
    aucs = (f"{auc(labels, scores):.5f}" for scores in (plain, packed))
    print_table(
        ["Faces", "AUC, plain", "AUC, packed", "Mean change in p", "Largest", "Verdicts changed"],
        [[len(labels), *aucs, f"{moves.mean():.5f}", f"{moves.max():.4f}", changed]],
    )


if __name__ == "__main__":
    main()
