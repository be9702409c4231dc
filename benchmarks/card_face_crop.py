"""Measure the tables of docs/face_crop.md, and how each shipped model does on the other's job.

    python benchmarks/card_face_crop.py CORPUS --out RUN

Scores are kept in RUN, so the script resumes.
"""

import argparse
from pathlib import Path

from card_scores import Scorer, Scores, clean, masked, sample, show

from synthface.training.manifest import Entry, read_entries


def summary(scores: Scores) -> list:
    found = scores.rate("synthetic", "uncertain", "real")
    flagged = (part.rate("synthetic") for part in (scores.fakes, scores.reals))
    return [len(scores), scores.auc(), found, *flagged]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--model", default="face_crop")
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    test = [entry for entry in read_entries(args.corpus) if entry.split == "test"]
    score = Scorer(args.model, args.out)

    def source(name: str) -> list[Entry]:
        return [entry for entry in test if entry.source == name]

    columns = ["Pictures", "AUC", "Face found", "Fakes called synthetic", "Reals called synthetic"]
    show(
        "Swaps",
        ["Test frames", *columns],
        (
            [f"{name}, {how.__name__}", *summary(score(how.__name__, source(name), how))]
            for name in ("dfdc_crops", "ffpp_frames")
            for how in (masked, clean)
        ),
    )
    photos = score("clean", source("masked_real_chandrikadeb"))
    verdicts = "synthetic", "uncertain", "real", "no_face"
    show(
        "Real people in masks", ["Photos", *verdicts], [[len(photos), *map(photos.rate, verdicts)]]
    )

    clips = [(entry, score.detector.predict_video(entry.path)) for entry in source("videos")]
    show(
        "Videos",
        ["Clip", "Made by", "Verdict", "p_synthetic"],
        ([e.path.name, e.generator or "real", r.verdict, r.p_synthetic] for e, r in clips),
    )

    generated = sample((entry for entry in test if entry.task == "synthesis"), 30)
    swapped = sample(source("dfdc_crops") + source("ffpp_frames"), 120)
    show(
        "Each model on each job",
        ["Model", "Faces", *columns],
        (
            [model, job, *summary(scorer("clean", entries))]
            for model, scorer in (
                ("dual_cmfl", Scorer("dual_cmfl", args.out)),
                ("face_crop", score),
            )
            for job, entries in (("generated", generated), ("swapped", swapped))
        ),
    )


if __name__ == "__main__":
    main()
