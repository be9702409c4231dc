"""Paper 1's table, figures and findings, from all the finished cells of a run."""

import csv
from collections import defaultdict
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from urllib.parse import quote, unquote

import numpy as np
from numpy.typing import NDArray

from synthface.preprocessing import Preprocessing
from synthface.training.cross_modal import CELL_PREFIX, MODELS, TESTS
from synthface.training.cross_modal_paper import published
from synthface.training.cross_modal_splits import Fold
from synthface.training.manifest import CLASSES
from synthface.training.metrics import Floats, Summary, auc_difference, summarise
from synthface.training.plots import plot_rocs
from synthface.training.recipe import Recipe
from synthface.training.spectra import PICTURES, mean_spectrum, plot_spectra
from synthface.training.store import Store
from synthface.training.tables import SUMMARY_HEADER, Bold, Cell, Table, write_text

# (trained on, tested on, protocol) -> model -> labels and logits
Results = dict[tuple[str, str, str], dict[str, tuple[NDArray[np.bool_], Floats]]]
Summaries = dict[tuple[str, str, str, str], Summary]

_PROTOCOLS = [test for tests in TESTS.values() for test in tests]
_SETTING = ("trained on", "tested on", "protocol")
# The paper's claims: the first of each pair beats the second.
_CLAIMS = (*product(("dual_cmfl", "dual_bce"), ("rgb", "dft", "fusion")), ("dual_cmfl", "dual_bce"))


def write_report(out: Path, store: Store, folds: Sequence[Fold], recipe: Recipe) -> str:
    """Write every table and plot, and return Table I and the findings as Markdown."""
    results = read_results(out)
    summaries = {
        (*setting, model): summarise(*scored)
        for setting, models in results.items()
        for model, scored in models.items()
    }
    table = _table_one(summaries).markdown()
    write_text(out / "table1.md", table)
    details = _details(results, summaries)
    details.write_csv(out / "table1.csv")
    write_text(out / "metrics.md", details.markdown())
    differences, findings = compare(results)
    differences.write(out / "differences")
    findings.write(out / "findings")
    _plot_curves(results, out)
    _plot_spectra(store, folds, recipe, out / "spectra.png")
    return f"{table}\n{findings.markdown()}" if findings.rows else table


def read_results(out: Path) -> Results:
    results: Results = defaultdict(dict)
    for folder, protocol, model in product(sorted(out.glob(f"{CELL_PREFIX}*")), TESTS, MODELS):
        path = folder / protocol / model / "scores.csv"
        if not path.exists():
            continue
        with path.open(encoding="utf-8", newline="") as file:
            _, *rows = csv.reader(file)
        synthetic = np.array([row[1] == CLASSES[1] for row in rows])
        # Undo `spreadsheet_safe`.
        generators = np.array([row[2].removeprefix("'") for row in rows])
        logits = np.array([row[3:] for row in rows], float)
        trained_on = unquote(folder.name.removeprefix(CELL_PREFIX))
        for tested_on in np.unique(generators[synthetic]).tolist():
            chosen = ~synthetic | (generators == tested_on)
            for test, column in zip(TESTS[protocol], logits[chosen].T, strict=True):
                results[trained_on, tested_on, test][model] = synthetic[chosen], column
    return {key: results[key] for key in sorted(results)}


def _table_one(summaries: Summaries) -> Table:
    """Laid out as the paper's is: the best of the models is in bold."""
    pairs = list(dict.fromkeys(key[:2] for key in summaries))
    header = ["model", "protocol"]
    header += [f"{a} to {b} {metric}" for a, b in pairs for metric in ("AUC", "D-EER %")]
    rows = []
    for model, protocol in product(MODELS, _PROTOCOLS):
        cells = [cell for pair in pairs for cell in _cells(summaries, (*pair, protocol), model)]
        if any(cells):
            rows.append([model, protocol, *cells])
    return Table(header, rows)


def _cells(summaries: Summaries, setting: tuple[str, str, str], model: str) -> list[Cell]:
    if (ours := summaries.get((*setting, model))) is None:
        return [None, None]
    rivals = [summary for key, summary in summaries.items() if key[:3] == setting]
    texts = [f"{ours.auc.value:.3f}", f"{100 * ours.d_eer.value:.2f}"]
    if paper := published(*setting, model):
        texts = [f"{texts[0]} (paper {paper[0]:.3f})", f"{texts[1]} (paper {100 * paper[1]:.2f})"]
    best = (
        ours.auc.value == max(rival.auc.value for rival in rivals),
        ours.d_eer.value == min(rival.d_eer.value for rival in rivals),
    )
    return [Bold(text) if is_best else text for text, is_best in zip(texts, best, strict=True)]


def _details(results: Results, summaries: Summaries) -> Table:
    rows = []
    for key, summary in summaries.items():
        labels, _ = results[key[:3]][key[3]]
        counts = np.bincount(labels).tolist()
        rows.append([*key, *counts, *summary, *(published(*key) or (None, None))])
    return Table([*_SETTING, "model", *CLASSES, *SUMMARY_HEADER, "paper AUC", "paper D-EER"], rows)


def compare(results: Results) -> tuple[Table, Table]:
    """Each claimed gain in each setting, and how often its interval lies above or below zero."""
    differences: list[list[Cell]] = []
    findings: list[list[Cell]] = []
    for model, rival in _CLAIMS:
        gains = {
            setting: auc_difference(*models[model], models[rival][1])
            for setting, models in results.items()
            if model in models and rival in models
        }
        if not gains:
            continue
        differences += [[model, rival, *setting, gain] for setting, gain in gains.items()]
        better = sum(gain.low > 0 for gain in gains.values())
        worse = sum(gain.high < 0 for gain in gains.values())
        mean = float(np.mean([gain.value for gain in gains.values()]))
        findings.append([model, rival, better, len(gains) - better - worse, worse, mean])
    return (
        Table(["model", "against", *_SETTING, "AUC gain"], differences),
        Table(["model", "against", "better", "undecided", "worse", "mean AUC gain"], findings),
    )


def _plot_curves(results: Results, out: Path) -> None:
    """Figures 5 and 6: a column for each unseen generator, a row for each way of testing."""
    for generator, protocol in product({key[0] for key in results}, TESTS):
        panels = {
            f"{generator} → {tested_on}, protocol {test}": models
            for test in TESTS[protocol]
            for (trained_on, tested_on, tested_under), models in results.items()
            if (trained_on, tested_under) == (generator, test)
        }
        if panels:
            path = out / f"roc_{quote(generator, safe='')}_{protocol}.png"
            plot_rocs(panels, path, columns=len(panels) // len(TESTS[protocol]))


def _plot_spectra(store: Store, folds: Sequence[Fold], recipe: Recipe, path: Path) -> None:
    """Figure 3, from the crops that the models see."""
    used = np.unique(np.concatenate([p.rows for f in folds for p in (f.training, f.test)]))
    members = defaultdict(list)
    labels = store.columns("synthetic, generator", used)
    for row, (synthetic, generator) in zip(used.tolist(), labels, strict=True):
        members[generator if synthetic else ""].append(row)
    how, rng = Preprocessing(recipe.size, recipe.view, recipe.extent), np.random.default_rng(0)
    spectra = {
        name or CLASSES[0]: mean_spectrum(
            how.crop(*store.face(row)) for row in rng.permutation(rows)[:PICTURES].tolist()
        )
        for name, rows in sorted(members.items())
    }
    plot_spectra(spectra, path)
