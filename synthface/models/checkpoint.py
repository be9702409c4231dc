"""A model with all that is needed to use it, as one versioned file of plain data."""

import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from synthface.calibration import Calibration
from synthface.files import replacing
from synthface.models.network import Architecture, Network
from synthface.preprocessing import Preprocessing
from synthface.shipped import SHIPPED, shipped_path

FORMAT_VERSION = 1
_MIN_VALUES_TO_QUANTISE = 100_000


class CheckpointError(ValueError):
    """The file is not a checkpoint that this release can load."""


@dataclass
class Checkpoint:
    network: Network
    preprocessing: Preprocessing
    calibration: Calibration = field(default_factory=Calibration)
    provenance: dict[str, Any] = field(default_factory=dict)

    def save(self, path: str | os.PathLike[str], *, compact: bool = False) -> None:
        """Write atomically. `compact` rounds the large matrices to 8 bits, a scale to a row."""
        weights = {name: value.detach().cpu() for name, value in self.network.state_dict().items()}
        scales = {}
        for name, value in weights.items():
            if compact and value.ndim == 2 and value.numel() >= _MIN_VALUES_TO_QUANTISE:
                scales[name] = value.abs().amax(1, keepdim=True).clamp_min(1e-12) / 127
                weights[name] = (value / scales[name]).round().to(torch.int8)
        contents = {
            "synthface_format": FORMAT_VERSION,
            "architecture": asdict(self.network.architecture),
            "preprocessing": asdict(self.preprocessing),
            "calibration": asdict(self.calibration),
            "provenance": self.provenance,
            "weights": weights,
            "scales": scales,
        }
        with replacing(path) as file:
            torch.save(contents, file)

    @classmethod
    def load(cls, model: str | os.PathLike[str]) -> "Checkpoint":
        """Load a shipped model by name, or a file. Nothing in the file is executed."""
        path = shipped_path(model) if isinstance(model, str) and model in SHIPPED else Path(model)
        if not path.is_file():
            raise CheckpointError(
                f"{model} is neither a file nor a shipped model ({', '.join(SHIPPED)})"
            )
        contents = read_plain_data(path)
        version = contents.get("synthface_format")
        if version is None:
            raise CheckpointError(f"{path} is not a synthface checkpoint")
        if version != FORMAT_VERSION:
            raise CheckpointError(
                f"{path} has format version {version}; this release reads {FORMAT_VERSION}"
            )
        try:
            weights = contents["weights"]
            weights |= {name: weights[name] * scale for name, scale in contents["scales"].items()}
            return cls(
                network_with(Architecture(**contents["architecture"]), weights),
                Preprocessing(**contents["preprocessing"]),
                Calibration(**contents["calibration"]),
                contents["provenance"],
            )
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            raise CheckpointError(f"{path} is damaged: {error}") from error


def read_plain_data(path: Path) -> dict[str, Any]:
    """Read a torch file that holds a dictionary of tensors, numbers and text."""
    try:
        return dict(torch.load(path, map_location="cpu", weights_only=True))
    except OSError:
        raise
    except Exception as error:  # The unpickler raises nearly every type on other files.
        raise CheckpointError(
            f"{path} is damaged, is not a checkpoint, or holds Python objects, "
            "which are never loaded because they could run code"
        ) from error


def network_with(architecture: Architecture, weights: dict[str, Tensor]) -> Network:
    # On the meta device, building takes no time and no random numbers.
    with torch.device("meta"):
        network = Network(architecture)
    network.load_state_dict(weights, assign=True)
    return network.eval()
