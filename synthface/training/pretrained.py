"""Starting weights for a backbone, by name or from a file. Never a silent random start."""

from collections.abc import Sequence
from pathlib import Path

import torch

from synthface.extras import require
from synthface.models.backbones import Weights, find_backbone
from synthface.models.checkpoint import read_plain_data
from synthface.models.network import Network

OUR_LAYERS = ("standardise.", "texture.")  # Of a branch: no pretrained weights have them.


def load_pretrained(network: Network, sources: Sequence[str] = ()) -> dict[str, str]:
    """Fill each branch that has pretrained weights, and return where each came from.

    A source is a file, a URL, a Hugging Face name or "none". Give one for all such branches,
    one for each, or nothing for the backbones' usual ones.
    """
    backbones = {name: find_backbone(kind) for name, kind in network.architecture.branches.items()}
    usual = {
        name: backbone.pretrained for name, backbone in backbones.items() if backbone.pretrained
    }
    if len(sources) > max(1, len(usual)):
        raise ValueError(f"got {len(sources)} pretrained sources for {len(usual)} such branches")
    chosen = dict(zip(usual, [*sources, *sources] or usual.values(), strict=False))
    chosen = {name: source for name, source in chosen.items() if source != "none"}
    for name, source in chosen.items():
        branch = network.branches[name]
        try:
            weights = backbones[name].rename(_read(source, is_usual=source == usual[name]))
            missing = branch.load_state_dict(weights, strict=False).missing_keys
        except (KeyError, RuntimeError) as error:
            raise ValueError(f"{source} does not fit the {name} branch: {error}") from error
        if missing := [key for key in missing if not key.startswith(OUR_LAYERS)]:
            raise ValueError(f"{source} does not fit the {name} branch: it lacks {missing[0]}")
    return {
        name: Path(source).name if Path(source).is_file() else source
        for name, source in chosen.items()
    }


def _read(source: str, *, is_usual: bool) -> Weights:
    path = Path(source)
    if not path.is_file():
        hub = require("huggingface_hub", "train", "downloading pretrained weights")
        try:
            if source.startswith("https://"):
                # `weights_only` refuses Xception's old file, which is as trusted as timm itself.
                return torch.hub.load_state_dict_from_url(
                    source, map_location="cpu", weights_only=not is_usual, check_hash=True
                )
            path = Path(hub.hf_hub_download(source, "model.safetensors"))
        except Exception as error:  # The hub's client raises many unrelated types.
            raise ValueError(
                f"cannot get pretrained weights {source}: it is not a file, and the download "
                f"failed ({error}). Pass a file with --pretrained, or none for a random start"
            ) from error
    if path.suffix == ".safetensors":
        return dict(require("safetensors.torch", "train", "reading safetensors").load_file(path))
    return read_plain_data(path)
