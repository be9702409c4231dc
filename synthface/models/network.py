"""Paper 1's network: an RGB branch, a spectrum branch, a head on each and one on both."""

from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn

from synthface.models.backbones import find_backbone
from synthface.ops.spectrum import spectrum

_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_STD = (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Architecture:
    """The backbone of each branch, or None for a branch that is left out."""

    rgb: str | None
    spectrum: str | None
    squash: bool = False  # A sigmoid on each embedding, as paper 1's code has.
    # Of two branches: "all" three heads, the "joint" one alone, or only those of the "branches",
    # whose probabilities are then averaged.
    heads: str = "all"

    @property
    def branches(self) -> dict[str, str]:
        named = {"rgb": self.rgb, "spectrum": self.spectrum}
        return {branch: backbone for branch, backbone in named.items() if backbone}


class Network(nn.Module):
    """Maps (N, 3, H, W) crops, uint8 or float in [0, 1], to logits of "synthetic".

    The result has an (N,) entry for each branch with a head, and "joint": the network's answer.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        if not architecture.branches:
            raise ValueError("a network needs an RGB branch, a spectrum branch or both")
        self.architecture = architecture
        self.branches = nn.ModuleDict(
            {name: find_backbone(kind).build() for name, kind in architecture.branches.items()}
        )
        widths = {name: cast(int, branch.width) for name, branch in self.branches.items()}
        if len(widths) == 2:
            joint = {"joint": sum(widths.values())}
            widths = {"all": widths | joint, "joint": joint, "branches": widths}[architecture.heads]
        self.heads = nn.ModuleDict({name: nn.Linear(width, 1) for name, width in widths.items()})
        self.register_buffer("mean", torch.tensor(_IMAGENET_MEAN).view(3, 1, 1))
        self.register_buffer("std", torch.tensor(_IMAGENET_STD).view(3, 1, 1))

    def forward(self, crops: Tensor) -> dict[str, Tensor]:
        return self.classify({name: self.branch_input(name, crops) for name in self.branches})

    def branch_input(self, name: str, crops: Tensor) -> Tensor:
        if name == "spectrum":
            return spectrum(crops)
        return (
            (crops if crops.is_floating_point() else crops.float() / 255) - self.mean
        ) / self.std

    def classify(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        embeddings = {}
        for name, branch in self.branches.items():
            embedding = branch(inputs[name].contiguous(memory_format=torch.channels_last)).float()
            embeddings[name] = embedding.sigmoid() if self.architecture.squash else embedding
        embeddings["joint"] = torch.cat(list(embeddings.values()), 1)
        # In half precision, confident scores would tie.
        with torch.autocast(self.mean.device.type, enabled=False):
            logits = {name: head(embeddings[name])[:, 0] for name, head in self.heads.items()}
        if "joint" not in logits:
            logits["joint"] = _logit_of_mean_probability(torch.stack(list(logits.values())))
        return logits


def _logit_of_mean_probability(logits: Tensor) -> Tensor:
    log_sigmoid = nn.functional.logsigmoid
    return log_sigmoid(logits).logsumexp(0) - log_sigmoid(-logits).logsumexp(0)
