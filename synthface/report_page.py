"""The HTML of a report: one file, with no script and nothing to fetch."""

import base64
import html
import io
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from string import Template
from typing import TYPE_CHECKING

from PIL import Image

from synthface import __version__
from synthface.files import replacing
from synthface.text import printable

if TYPE_CHECKING:
    from synthface.explanation import Explanation, FaceExplanation

_GENERATOR = '<meta name="generator" content="synthface'
_MOST_FACES = 60
_LABELS = {
    "synthetic": "Likely synthetic", "uncertain": "Uncertain", "real": "Likely real",
    "no_face": "No face", "error": "Unreadable",
}  # fmt: skip


def write(path: str | os.PathLike[str], parts: Iterable[str]) -> None:
    page = Template(Path(__file__).with_name("report.html").read_text("utf-8"))
    with replacing(path, "w") as file:
        file.write(page.substitute(version=__version__, body="\n".join(parts)))


def is_report(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _GENERATOR.encode() in file.read(512)


def summary(verdicts: Counter[str], models: Sequence[str]) -> str:
    counts = " · ".join(
        f"<b>{verdicts[verdict]:,}</b> {label.lower()}"
        for verdict, label in _LABELS.items()
        if verdicts[verdict]
    )
    return f"<p>{counts}. Judged by {_text(' and '.join(models))}; most suspicious first.</p>"


def card(
    name: str,
    verdict: str,
    p_synthetic: float | None,
    explanation: "Explanation | None",
    note: str = "",
) -> str:
    faces = explanation.faces if explanation else ()
    if len(faces) > _MOST_FACES:
        note += f" These are the {_MOST_FACES} most suspicious of {len(faces)} faces."
    score = (
        "" if p_synthetic is None else f"<b>{_percent(p_synthetic)}</b> probability of synthetic"
    )
    return (
        f"<article><header>{_badge(verdict)}<span>{score}</span><h2>{_text(name)}</h2></header>"
        + (f"<p class=note>{_text(note)}</p>" if note else "")
        + "".join(map(_face, faces[:_MOST_FACES]))
        + "</article>"
    )


def table(title: str, rows: Sequence[Sequence[str | float]], total: int) -> str:
    """A folded list of the first `rows` out of `total`. Numbers in it are probabilities."""
    if not rows:
        return ""
    count = f"{total:,}" if total == len(rows) else f"first {len(rows):,} of {total:,}"
    cells = ([_text(c) if isinstance(c, str) else _percent(c) for c in row] for row in rows)
    body = "".join(f"<tr><td>{'<td>'.join(row)}" for row in cells)
    return f"<details><summary>{title} ({count})</summary><table>{body}</table></details>"


def _face(face: "FaceExplanation") -> str:
    result = face.result
    figures = {"Face": face.crop, "Spectrum": face.spectrum}
    if face.evidence is not None:
        figures["Evidence: <i class=for>synthetic</i> or <i class=against>real</i>"] = (
            face.overlay()
        )
    scores = {
        "This face": result.p_synthetic,
        "From its pixels": result.p_rgb,
        "From its spectrum": result.p_spectrum,
    }
    left, top, right, bottom = map(round, result.box)
    return (
        "<section>"
        + "".join(_figure(image, caption) for caption, image in figures.items())
        + f"<div>{_badge(result.verdict)}<dl>"
        + "".join(
            f"<dt>{label}<dd>{_percent(score)}<progress value={score:.3f}></progress>"
            for label, score in scores.items()
            if score is not None
        )
        + f"</dl><p class=note>{right - left} &times; {bottom - top} pixels at {left}, {top}."
        + (" Too small or soft to judge, whatever its score." if result.too_degraded else "")
        + "</p></div></section>"
    )


def _figure(image: Image.Image, caption: str) -> str:
    jpeg = io.BytesIO()
    image.save(jpeg, "JPEG", quality=85)
    source = f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"
    return f'<figure><img alt="" src="{source}"><figcaption>{caption}</figcaption></figure>'


def _badge(verdict: str) -> str:
    return f'<span class="badge {verdict}">{_LABELS[verdict]}</span>'


def _percent(probability: float) -> str:
    """Never 0% or 100%, which would claim a certainty that no score has."""
    if probability < 0.001:
        return "&lt; 0.1%"
    return "&gt; 99.9%" if probability > 0.999 else f"{probability:.1%}"


def _text(text: str) -> str:
    return html.escape(printable(text))
