"""Figures. They are drawn without pyplot, so they need no display and leave no global state."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from synthface.extras import require
from synthface.files import replacing
from synthface.training.metrics import auc, roc

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#D55E00", "#0072B2", "#009E73", "#CC79A7", "#000000", "#56B4E9", "#E69F00")
_DASHES = ("-", "--", ":", "-.")


def new_figure(titles: Sequence[str], columns: int = 3, inches: float = 4.2) -> tuple[Any, Any]:
    """A matplotlib figure and its axes, one square panel for each title."""
    module = require("matplotlib.figure", "plot", "drawing plots")
    columns = min(columns, len(titles))
    rows = math.ceil(len(titles) / columns)
    figure = module.Figure((inches * columns, inches * rows), layout="constrained")
    panels = [figure.add_subplot(rows, columns, index + 1) for index in range(len(titles))]
    for panel, title in zip(panels, titles, strict=True):
        panel.set_title(textwrap.fill(title, round(11.5 * inches)), fontsize=10, parse_math=False)
    return figure, panels


def save_figure(figure: Any, path: Path) -> None:
    """Write atomically, in the format that the name ends in."""
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix[1:] or "png", dpi=100)


def plot_rocs(
    panels: Mapping[str, Mapping[str, tuple[ArrayLike, ArrayLike]]], path: Path, columns: int = 3
) -> None:
    """Draw {panel's title: {curve's name: (labels, scores)}}."""
    figure, axes = new_figure(list(panels), columns)
    for panel, curves in zip(axes, panels.values(), strict=True):
        panel.plot([0, 1], [0, 1], color="0.75", linewidth=0.8)
        lines = [
            panel.plot(
                *roc(*scored),
                color=_COLOURS[index % len(_COLOURS)],
                linestyle=_DASHES[index // len(_COLOURS) % len(_DASHES)],
                linewidth=1.4,
            )[0]
            for index, scored in enumerate(curves.values())
        ]
        names = [f"{name} ({auc(*scored):.3f})" for name, scored in curves.items()]
        legend = panel.legend(lines, names, title="AUC", fontsize=8, title_fontsize=8, loc="best")
        for text in legend.get_texts():
            text.set_parse_math(False)
        panel.set(xlabel="Real pictures flagged", ylabel="Synthetic pictures detected")
        panel.set(xlim=(-0.01, 1.01), ylim=(-0.01, 1.01), aspect="equal")
        panel.grid(alpha=0.25)
    save_figure(figure, path)
