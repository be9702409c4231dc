"""A model with all that is needed to use it, as one versioned file of plain data."""

import io
import os
import pickle
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from synthface.calibration import Calibration
from synthface.files import replacing
from synthface.models import authors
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
        settings = {
            "synthface_format": FORMAT_VERSION,
            "architecture": asdict(self.network.architecture),
            "preprocessing": asdict(self.preprocessing),
            "calibration": asdict(self.calibration),
            "provenance": self.provenance,
        }
        _require_plain(settings)
        with replacing(path) as file:
            torch.save(settings | {"weights": weights, "scales": scales}, file)

    @classmethod
    def load(cls, model: str | os.PathLike[str]) -> "Checkpoint":
        """Load a shipped model by name, or a file: ours, or one from paper 1's authors' code.

        Nothing in the file is executed.
        """
        path, kind = _locate(model)
        contents = read_plain_data(path)
        version = contents.get("synthface_format")
        foreign = version is None and isinstance(contents.get("state_dict"), dict)
        if version is None and not foreign:
            raise CheckpointError(f"{path} is not a synthface checkpoint")
        if not foreign and not (isinstance(version, int) and version == FORMAT_VERSION):
            raise CheckpointError(
                f"{path} has format version {version}; this release reads {FORMAT_VERSION}"
            )
        if kind and not foreign:
            raise CheckpointError(f"{path} says itself what it is: leave out :{kind}")
        try:
            if foreign:
                network = network_with(*authors.convert(contents["state_dict"], path, kind))
                return cls(network, Preprocessing(), provenance={"converted_from": path.name})
            weights = contents["weights"]
            weights |= {name: weights[name] * scale for name, scale in contents["scales"].items()}
            return cls(
                network_with(Architecture(**contents["architecture"]), weights),
                Preprocessing(**contents["preprocessing"]),
                Calibration(**contents["calibration"]),
                contents["provenance"],
            )
        except (LookupError, AttributeError, TypeError, RuntimeError) as error:
            raise CheckpointError(f"{path} is damaged: {error}") from error
        except ValueError as error:
            raise CheckpointError(f"cannot load {path}: {error}") from error


def _locate(model: str | os.PathLike[str]) -> tuple[Path, str | None]:
    """The file, and which of `authors.KINDS` follows its name."""
    if isinstance(model, str) and model in SHIPPED:
        if not shipped_path(model).is_file():
            raise CheckpointError(f"this installation lacks {shipped_path(model)}")
        return shipped_path(model), None
    if os.path.isfile(model):
        return Path(model), None
    name, _, kind = os.fspath(model).rpartition(":")
    if kind in authors.KINDS and os.path.isfile(name):
        return Path(name), kind
    raise CheckpointError(f"{model} is neither a file nor a shipped model ({', '.join(SHIPPED)})")


def _require_plain(settings: dict[str, Any]) -> None:
    """Refuse to write what `load` would refuse to read, such as a NumPy number."""
    buffer = io.BytesIO()
    torch.save(settings, buffer)
    try:
        torch.load(io.BytesIO(buffer.getvalue()), weights_only=True)
    except pickle.UnpicklingError as error:
        raise CheckpointError(
            "a checkpoint's settings and provenance can hold only Python numbers, text, lists and "
            "dictionaries"
        ) from error


def read_plain_data(path: Path) -> dict[str, Any]:
    """Read a torch file that holds a dictionary of tensors, numbers and text."""
    with path.open("rb") as file:
        try:
            return dict(torch.load(file, map_location="cpu", weights_only=True))
        except Exception as error:  # The unpickler raises nearly every type on other files.
            raise CheckpointError(
                f"{path} is damaged, is not a checkpoint, or holds Python objects or a format from "
                "before torch 1.6, which are never loaded because they could run code"
            ) from error


def network_with(architecture: Architecture, weights: dict[str, Tensor]) -> Network:
    # On the meta device, building takes no time and no random numbers.
    with torch.device("meta"):
        network = Network(architecture)
    # A NaN score would pass every threshold unnoticed.
    if (
        not torch.stack([value.sum(dtype=torch.float32) for value in weights.values()])
        .isfinite()
        .all()
    ):
        raise ValueError("its weights contain NaN or infinity")
    network.load_state_dict(weights, assign=True)
    return network.float().eval()
