"""File to verdict, against paper 1's pipeline as written.

    python benchmarks/pipeline.py [--model dual_cmfl] [--photos FOLDER]

The baseline is facenet-pytorch's MTCNN with its defaults, the NumPy spectrum and the eager dual
DenseNet-161, one picture at a time, on the same threads and device. Its weights are random, which
does not change its time.
"""

import argparse
import tempfile
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import torch
from facenet_pytorch import MTCNN
from pictures import run_command, save_photo
from PIL import Image
from spectrum import numpy_spectrum
from timing import duration, hardware, measure, print_table

from synthface import Detector
from synthface.faces import find_faces
from synthface.folders import walk
from synthface.images import load_image
from synthface.models.network import Architecture, Network

SIZES = {"1024x1024": (1024, 1024), "12 MP": (4000, 3000)}


def paper_pipeline(device: torch.device) -> Callable[[Path], float]:
    finder = MTCNN(device=device)
    network = Network(Architecture("densenet161", "densenet161", squash=True)).eval().to(device)

    @torch.no_grad()
    def predict(path: Path) -> float:
        picture = Image.open(path).convert("RGB")
        boxes, _ = finder.detect(picture)
        face = picture.crop(boxes[0].tolist()).resize((224, 224))
        crop = np.array(face).transpose(2, 0, 1).copy()
        rgb, spectrum = (torch.from_numpy(x)[None].to(device) for x in (crop, numpy_spectrum(crop)))
        inputs = {"rgb": network.branch_input("rgb", rgb), "spectrum": spectrum}
        embeddings = [branch(inputs[name]).sigmoid() for name, branch in network.branches.items()]
        return network.heads["joint"](torch.cat(embeddings, 1)).sigmoid().item()

    return predict


def compare(args: argparse.Namespace, detector: Detector, photos: list[Path]) -> list[str]:
    paper, many = paper_pipeline(detector.device), list(islice(cycle(photos), 24))
    calls = {
        "paper": lambda: [paper(photo) for photo in photos],
        "predict": lambda: [detector.predict(photo) for photo in photos],
        "many": lambda: list(detector.predict_many(many)),
    }
    counts = len(photos), len(photos), len(many)
    totals = measure(calls, seconds=0, rounds=args.rounds).values()
    baseline, *ours = (total / count for total, count in zip(totals, counts, strict=True))
    files = list(islice(cycle(photos), args.files))
    ours.append(run_command("predict", *files, "--model", args.model)[0] / args.files)
    return [duration(baseline), *(f"{duration(time)} ({baseline / time:.1f}x)" for time in ours)]


def profile(detector: Detector, exact: Detector, photo: Path) -> list[str]:
    picture = load_image(photo)
    faces = find_faces(picture)
    crops = detector.cut(picture, faces[:1])
    plain = detector.checkpoint.network.to(detector.device).requires_grad_(False)
    stages = {
        "decode": lambda: load_image(photo),
        "find": lambda: find_faces(picture),
        "cut": lambda: detector.cut(picture, faces),
        "network": lambda: next(detector.log_odds([crops[0].pixels])),
        "float32": lambda: exact.judge([crops]),
        "eager": lambda: plain(crops[0].pixels[None].to(detector.device))["joint"].item(),
    }
    return list(map(duration, measure(stages, seconds=0.2).values()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="dual_cmfl")
    parser.add_argument("--photos", type=Path, help="a folder of a few photos to use instead")
    parser.add_argument("--files", type=int, default=1000, help="files given to the command")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    detector, exact = (Detector.load(args.model, float32=flag) for flag in (False, True))
    print(f"{hardware(detector.device)}\n")
    with tempfile.TemporaryDirectory() as folder:
        sets = {args.photos.name: list(walk(args.photos))} if args.photos else {
            name: [save_photo(Path(folder, f"{name}{i}.jpg"), size, i) for i in range(count)]
            for (name, size), count in zip(SIZES.items(), (4, 1), strict=True)
        }  # fmt: skip
        print_table(
            ["Photo", "Baseline", "`predict`", "`predict_many`", f"Command, {args.files} files"],
            ([name, *compare(args, detector, photos)] for name, photos in sets.items()),
        )
        print_table(
            ["Photo", "Decode", "Find", "Cut", "Network", "(`float32=True`)", "(plain PyTorch)"],
            ([name, *profile(detector, exact, photos[0])] for name, photos in sets.items()),
        )


if __name__ == "__main__":
    main()
