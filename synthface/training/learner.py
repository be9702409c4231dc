"""One step of learning: the loss, the optimizers and their schedule."""

import math
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from synthface.devices import fast_dtype
from synthface.losses import cmfl_loss
from synthface.models.checkpoint import Checkpoint
from synthface.models.network import Network
from synthface.models.packed import for_prediction
from synthface.models.vit import VisionTransformer
from synthface.training import distributed
from synthface.training.pretrained import OUR_LAYERS
from synthface.training.recipe import Recipe

_WARM_UP_SHARE = 0.05
_WHOLE_FACES_FROM = 0.95  # A run ends without token dropout, as prediction is.
_MUON_BOOST = 3  # Its steps are spread over all directions, so a network bears longer ones.


def loss_of(logits: dict[str, Tensor], labels: Tensor, recipe: Recipe) -> Tensor:
    """The summed loss: CMFL where both branches have a head, else cross entropy."""
    if "rgb" in logits and "spectrum" in logits:
        return cmfl_loss(
            logits["rgb"], logits["spectrum"], labels, logits["joint"],
            alpha=recipe.alpha, gamma=recipe.gamma, lam=recipe.lam, reduction="sum",
        )  # fmt: skip
    return F.binary_cross_entropy_with_logits(logits["joint"], labels, reduction="sum")


class Learner:
    """A network with its optimizers."""

    def __init__(self, model: Checkpoint, recipe: Recipe, device: torch.device) -> None:
        self.recipe, self.device = recipe, device
        self.network = model.network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.whole = recipe.learn == "all"
        self.forward: nn.Module = self.network if self.whole else _frozen(self.network, device)
        if distributed.world_size() > 1:
            self.forward = nn.parallel.DistributedDataParallel(self.forward)
        self.dtype = fast_dtype(device) if recipe.mixed_precision and self.whole else torch.float32
        self.scaler = torch.GradScaler(device.type, enabled=self.dtype == torch.float16)
        kind = torch.optim.Adam if recipe.optimizer == "adam" else torch.optim.AdamW
        others, matrices = (_parameter_groups(model, recipe, muon) for muon in (False, True))
        self.optimizers: dict[str, torch.optim.Optimizer] = {
            "optimizer": kind(others, fused=device.type == "cuda" or None)
        }
        if matrices:
            self.optimizers["muon"] = torch.optim.Muon(
                matrices, momentum=0.9, ns_steps=4, adjust_lr_fn="match_rms_adamw"
            )

    def step(self, crops: Tensor, labels: Tensor, weight: float, progress: float) -> Tensor:
        """Learn from one batch, `progress` of the way through the run."""
        cosine = self.recipe.schedule == "cosine"
        factor = min(progress / _WARM_UP_SHARE, (1 + math.cos(math.pi * progress)) / 2)
        optimizers = self.optimizers.values()
        for group in (group for optimizer in optimizers for group in optimizer.param_groups):
            group["lr"] = group["peak_lr"] * (factor if cosine else 1)
        self.forward.train(self.whole)
        mixed = torch.autocast(self.device.type, self.dtype, self.dtype != torch.float32)
        dropout = self.recipe.token_dropout if progress < _WHOLE_FACES_FROM else 0
        with mixed, _token_dropout(self.network, dropout):
            logits = self.forward(crops)
        loss = loss_of(logits, labels, self.recipe) * weight
        self.network.zero_grad()
        self.scaler.scale(loss).backward()
        if cosine:
            for optimizer in optimizers:
                self.scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(self.network.parameters(), 1.0)
        for optimizer in optimizers:
            self.scaler.step(optimizer)
        self.scaler.update()
        return loss.detach()

    @property
    def parts(self) -> dict[str, Any]:
        return {"network": self.network, "scaler": self.scaler, **self.optimizers}


def _frozen(network: Network, device: torch.device) -> Network:
    """A copy whose branches run as in prediction, under the network's own heads, set to zero."""
    frozen = for_prediction(network, device)
    frozen.heads = network.heads
    for parameter in network.heads.parameters():
        nn.init.zeros_(parameter)
    return frozen


@contextmanager
def _token_dropout(network: Network, share: float) -> Iterator[None]:
    """Hide random patches from each ViT, so that it cannot lean on one part of the face."""

    def drop(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        (tokens,) = inputs
        draws = torch.rand(tokens.shape[:2], device=tokens.device)
        draws[:, 0] = -1  # The class token stays first.
        kept = draws.argsort(1)[:, : max(2, int(tokens.shape[1] * (1 - share)))]
        return tokens.take_along_dim(kept[..., None], 1)

    with ExitStack() as hooks:
        for branch in network.branches.values():
            if share and isinstance(branch, VisionTransformer):
                hooks.enter_context(branch.blocks[0].register_forward_pre_hook(drop))
        yield


def _parameter_groups(model: Checkpoint, recipe: Recipe, for_muon: bool) -> list[dict[str, Any]]:
    """Muon takes the matrices of transformer blocks, and Adam everything else."""
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    pretrained = model.provenance.get("pretrained", {})
    for name, parameter in model.network.named_parameters():
        part, branch, layer = name.split(".", 2)
        block = re.search(r"\.blocks\.(\d+)\.", name)
        if for_muon != bool(recipe.optimizer == "muon" and block and parameter.ndim == 2):
            continue
        factor = recipe.fresh_boost
        if part == "branches" and branch in pretrained and not layer.startswith(OUR_LAYERS):
            depth = len(getattr(model.network.branches[branch], "blocks", ()))
            factor = recipe.layer_decay ** (depth - 1 - int(block[1]) if block else depth)
        decays = recipe.optimizer == "adam" or (name.endswith("weight") and parameter.ndim > 1)
        rate = recipe.learning_rate * factor * (_MUON_BOOST if for_muon else 1)
        key = rate, recipe.weight_decay if decays else 0.0
        groups.setdefault(key, []).append(parameter)
    return [
        {"params": parameters, "peak_lr": rate, "weight_decay": decay}
        for (rate, decay), parameters in groups.items()
    ]
