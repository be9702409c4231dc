"""The figures of paper 1's Table I (Ibsen et al., IWBF 2024), to print beside ours."""

import re

_COLUMNS = (
    ("stylegan2", "stylegan3"), ("stylegan2", "swagan"), ("stylegan3", "stylegan2"),
    ("stylegan3", "swagan"), ("swagan", "stylegan2"), ("swagan", "stylegan3"),
)  # fmt: skip
_PROTOCOLS = ("I", "II (no aug.)", "II (with aug.)")
# A row for each protocol; in it, AUC and D-EER in percent for each (trained on, tested on) above.
_TABLE = {
    "rgb": (
        (0.881, 20.04, 0.975, 8.29, 0.925, 15.42, 0.941, 13.41, 0.967, 9.40, 0.809, 26.74),
        (0.763, 30.84, 0.905, 17.79, 0.868, 21.53, 0.930, 14.90, 0.897, 18.57, 0.837, 24.24),
        (0.736, 32.90, 0.874, 21.03, 0.844, 23.58, 0.906, 17.51, 0.877, 20.64, 0.817, 26.12),
    ),
    "dft": (
        (0.787, 28.29, 0.855, 22.40, 0.925, 15.32, 0.418, 56.19, 0.482, 51.79, 0.479, 51.95),
        (0.565, 45.64, 0.758, 31.21, 0.511, 49.72, 0.677, 37.47, 0.436, 54.65, 0.531, 47.92),
        (0.544, 47.03, 0.652, 39.71, 0.531, 48.03, 0.586, 43.63, 0.522, 48.26, 0.523, 48.68),
    ),
    "fusion": (
        (0.895, 18.52, 0.972, 8.66, 0.942, 13.57, 0.682, 36.63, 0.934, 13.49, 0.713, 34.96),
        (0.617, 42.51, 0.845, 24.65, 0.601, 44.29, 0.793, 29.61, 0.569, 46.22, 0.605, 43.32),
        (0.608, 43.21, 0.774, 30.57, 0.622, 42.49, 0.725, 34.61, 0.599, 43.81, 0.575, 45.57),
    ),
    "dual_bce": (
        (0.908, 17.48, 0.978, 7.51, 0.982, 6.76, 0.951, 12.01, 0.953, 11.21, 0.722, 33.75),
        (0.793, 28.10, 0.920, 16.14, 0.883, 19.90, 0.942, 13.11, 0.900, 18.44, 0.858, 22.61),
        (0.768, 30.04, 0.891, 19.34, 0.854, 22.66, 0.917, 16.33, 0.873, 21.02, 0.832, 24.87),
    ),
    "dual_cmfl": (
        (0.916, 16.47, 0.992, 4.45, 0.984, 6.38, 0.899, 18.28, 0.952, 11.59, 0.693, 35.87),
        (0.784, 28.86, 0.923, 15.65, 0.894, 18.96, 0.947, 12.60, 0.909, 17.23, 0.864, 21.85),
        (0.761, 30.88, 0.898, 18.38, 0.867, 21.61, 0.923, 15.75, 0.882, 20.22, 0.838, 24.21),
    ),
}  # fmt: skip


def published(
    trained_on: str, tested_on: str, protocol: str, model: str
) -> tuple[float, float] | None:
    """The paper's AUC and D-EER (from 0 to 1), if it has these generators."""
    column = _family(trained_on), _family(tested_on)
    if column not in _COLUMNS:
        return None
    row, start = _TABLE[model][_PROTOCOLS.index(protocol)], 2 * _COLUMNS.index(column)
    return row[start], round(row[start + 1] / 100, 4)


def _family(generator: str) -> str:
    """The authors' folders have names like stylegan2-ada-generated-trunc1-ffhq."""
    match = re.match(r"stylegan[23]|swagan", re.sub(r"[\W_]", "", generator.lower()))
    return match[0] if match else ""
