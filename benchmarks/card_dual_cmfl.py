"""Measure the tables and plots of docs/dual_cmfl.md.

    python benchmarks/card_dual_cmfl.py CORPUS --utkface GIT_DIR --out RUN [--baseline baseline.pt]

GIT_DIR is the repository that the corpus's UTKFace pictures come from: their labels are in their
original names. Scores are kept in RUN, so the script resumes.
"""

import argparse
import subprocess
from pathlib import Path

import card_scores as conditions
import numpy as np
from card_scores import Scorer, Scores, sample, show
from PIL import Image, ImageOps

from synthface.images import load_image
from synthface.training.manifest import Entry, read_entries
from synthface.training.metrics import auc
from synthface.training.plots import new_figure, save_figure

STRESSES = {
    "As they are": conditions.clean,
    "Thumbnail of 64 to 128 px, enlarged": conditions.enlarged_thumbnail,
    "Retouched": conditions.beautified,
    "Night": conditions.night,
    "Black and white": conditions.black_and_white,
    "Mask drawn on": conditions.masked,
}


def mean_source_auc(scores: Scores) -> float:
    parts = (scores.against_real(scores.source == name) for name in set(scores.fakes.source))
    return float(np.mean([auc(part.synthetic, part.joint) for part in parts]))


def accuracy(ours: dict[str, Scores], baseline: dict[str, Scores]) -> None:
    runs = [*ours.values(), *baseline.values()]
    names = [*ours, *baseline]
    show(
        "Overall",
        ["AUC", *names],
        [["Pooled", *(s.auc() for s in runs)], ["Mean over sources", *map(mean_source_auc, runs)]],
    )
    clean, degraded = ours.values()
    for column in "generator", "source":
        keys = getattr(clean, column)
        rows = []
        for name in sorted(set(keys[clean.synthetic])):
            chosen = (keys == name) & clean.synthetic
            areas = (scores.against_real(chosen).auc() for scores in runs)
            rows.append([name, int(chosen.sum()), *areas, clean[chosen].rate("synthetic")])
        show(
            f"By {column}",
            [column, "Faces", *(f"AUC, {name}" for name in names), "Called synthetic"],
            rows,
        )
    real_sources = {
        name: (clean.source == name) & ~clean.synthetic for name in sorted(set(clean.reals.source))
    }
    show(
        "Real photos",
        ["Source", "Photos", "Called synthetic", "The same, degraded", "Called real", "No face"],
        (
            [name, int(chosen.sum()), *(s[chosen].rate("synthetic") for s in (clean, degraded))]
            + [clean[chosen].rate(verdict) for verdict in ("real", "no_face")]
            for name, chosen in {"All": ~clean.synthetic, **real_sources}.items()
        ),
    )
    verdicts = "synthetic", "uncertain", "real", "no_face"
    show(
        "Synthetic faces",
        ["", *verdicts],
        ([how, *map(s.fakes.rate, verdicts)] for how, s in ours.items()),
    )
    heads = "joint", "rgb", "spectrum"
    show("Heads", ["AUC", *heads], ([how, *map(s.auc, heads)] for how, s in ours.items()))
    unmasked = clean[clean.source != "masked_real_chandrikadeb"]
    print(f"No face found in unmasked pictures: {unmasked.rate('no_face')}\n")


def collage(entries: list[Entry], side: int = 256) -> Image.Image:
    sheet = Image.new("RGB", (4 * side, 3 * side))
    for index, entry in enumerate(entries):
        tile = ImageOps.fit(load_image(entry.path), (side, side))
        sheet.paste(tile, (index % 4 * side, index // 4 * side))
    return sheet


def hard_real_photos(score: Scorer, test: list[Entry]) -> None:
    reals = [entry for entry in test if not entry.synthetic]
    runs = {name: score(name, sample(reals, 60), how) for name, how in STRESSES.items()}
    rng = np.random.default_rng(0)
    groups = [[reals[i] for i in rng.choice(len(reals), 12, replace=False)] for _ in range(100)]
    runs["Twelve photos in one"] = score.of_pictures(
        "groups", [g[0] for g in groups], map(collage, groups)
    )
    verdicts = "synthetic", "uncertain", "no_face"
    show(
        "Hard real photos",
        ["Real photos", "Count", *verdicts],
        ([name, len(scores), *map(scores.rate, verdicts)] for name, scores in runs.items()),
    )


def demographics(score: Scorer, entries: list[Entry], git_dir: Path) -> None:
    command = ["git", "--git-dir", str(git_dir), "ls-tree", "-r", "HEAD"]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    names = {line.split()[2][:12]: Path(line.split("\t")[1]).name for line in lines}
    labels = {entry: names[entry.path.stem].split("_")[:3] for entry in entries}
    entries = [entry for entry in entries if all(map(str.isdigit, labels[entry]))]
    age, sex, ethnicity = np.array([labels[entry] for entry in entries], int).T
    scores = score("utkface", entries)
    groups = {
        "Age under 30": age < 30,
        "Age 30 to 49": (age >= 30) & (age < 50),
        "Age 50 and over": age >= 50,
        **{name: sex == code for code, name in enumerate(("Male", "Female"))},
        **{
            name: ethnicity == code
            for code, name in enumerate(("White", "Black", "Asian", "Indian", "Other"))
        },
    }
    show(
        "UTKFace",
        ["Label", "Photos", "Called synthetic", "Uncertain"],
        (
            [name, int(chosen.sum()), *map(scores[chosen].rate, ("synthetic", "uncertain"))]
            for name, chosen in groups.items()
            if chosen.any()
        ),
    )


def curves(score: Scorer, test: list[Entry], clean: Scores, path: Path) -> None:
    few = sample(test, 25)
    figure, axes = new_figure(["JPEG quality, at 400 px", "Face size", "Reliability"], inches=3.6)
    sweeps = (conditions.jpeg, (20, 40, 60, 90)), (conditions.eye_distance, (12, 18, 28, 44, 72))
    for panel, (condition, values), label in zip(
        axes, sweeps, ("Quality", "Pixels between the eyes"), strict=False
    ):
        areas = [score(f"{label} {value}", few, condition(value)).auc() for value in values]
        panel.plot(values, [area.value for area in areas], "o-")
        panel.fill_between(values, [a.low for a in areas], [a.high for a in areas], alpha=0.2)
        panel.set(xlabel=label, ylabel="AUC", ylim=(0.5, 1))
        print(
            label, {value: round(area.value, 3) for value, area in zip(values, areas, strict=True)}
        )

    found = clean[clean.verdict != "no_face"]
    weights = 1 / np.bincount(found.synthetic)[found.synthetic.astype(int)]
    bins = np.minimum(found.joint * 10, 9).astype(int)
    mass, stated, seen = (np.bincount(bins, weights * x) for x in (1, found.joint, found.synthetic))
    axes[2].plot([0, 1], [0, 1], color="0.75")
    axes[2].plot(stated[mass > 0] / mass[mass > 0], seen[mass > 0] / mass[mass > 0], "o-")
    axes[2].set(xlabel="p_synthetic", ylabel="Share that is synthetic")
    print(f"Expected calibration error: {np.abs(stated - seen).sum() / mass.sum():.3f}")
    for panel in axes:
        panel.grid(alpha=0.25)
    save_figure(figure, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--model", default="dual_cmfl")
    parser.add_argument("--baseline", help="output of benchmarks/baseline.py")
    parser.add_argument("--utkface", type=Path, required=True, metavar="GIT_DIR")
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    entries = [entry for entry in read_entries(args.corpus) if entry.task == "synthesis"]
    test = [entry for entry in entries if entry.split == "test"]
    score = Scorer(args.model, args.out)
    both = conditions.clean, conditions.degraded
    ours, baseline = {how.__name__: score(how.__name__, test, how) for how in both}, {}
    if args.baseline:
        rival = Scorer(args.baseline, args.out)
        baseline = {f"baseline, {how.__name__}": rival(how.__name__, test, how) for how in both}
    accuracy(ours, baseline)
    hard_real_photos(score, test)
    untrained = [e for e in entries if e.source == "utkface_adults" and e.split == "val"]
    demographics(score, untrained, args.utkface)
    curves(score, test, ours["clean"], args.out / "dual_cmfl.png")


if __name__ == "__main__":
    main()
