"""The networks that can serve as a branch. Each maps (N, 3, H, W) to (N, width)."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import cast

import torch
from torch import Tensor, nn

from synthface.extras import require
from synthface.models import vit
from synthface.models.mesonet import MesoNet

Weights = dict[str, Tensor]


class Pooled(nn.Sequential):
    """Convolutional stages, then global average pooling."""

    def __init__(self, stages: dict[str, nn.Module], width: int) -> None:
        super().__init__(OrderedDict(stages))
        self.width = width

    def forward(self, images: Tensor) -> Tensor:
        features: Tensor = super().forward(images)
        return features.mean((2, 3))


class SmallCnn(nn.Module):
    """A light branch for spectra. It is told where it looks, since there place is frequency."""

    width = 128

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv2d(3, 32, 4, 4)
        self.place = nn.Conv2d(2, 32, 1)
        self.stages = nn.Sequential(
            *(
                nn.Sequential(nn.GELU(), nn.Conv2d(before, after, 3, 2, 1))
                for before, after in pairwise((32, 64, 96, self.width))
            )
        )
        self.norm = nn.LayerNorm(self.width)
        # With no normalisation between layers, torch's usual start lets the signal fade.
        for layer in (self.stem, *self.stages.modules()):
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_uniform_(layer.weight)

    def forward(self, images: Tensor) -> Tensor:
        features = self.stem(images)
        axes = (torch.linspace(-2, 2, n, device=images.device).abs() for n in features.shape[2:])
        features = features + self.place(torch.stack(torch.meshgrid(*axes, indexing="ij"))[None])
        embedding: Tensor = self.norm(self.stages(features).relu().mean((2, 3)))
        return embedding


def _torchvision(name: str) -> nn.Module:
    from torchvision.models import get_model  # Slow to import, and `dual_cmfl` needs none.

    model: nn.Module = get_model(name)
    return model


def _densenet(name: str, width: int) -> nn.Module:
    """Paper 1's branch: the first eight children, through the second transition."""
    features = _torchvision(name).get_submodule("features")
    return Pooled(dict(list(features.named_children())[:8]), width)


def _resnet(name: str, width: int, stages: int = 4) -> nn.Module:
    return Pooled(dict(list(_torchvision(name).named_children())[: 4 + stages]), width)


def _timm(name: str) -> nn.Module:
    model = require("timm", "train", f"the {name} backbone").create_model(name, num_classes=0)
    model.width = model.num_features
    return cast(nn.Module, model)


def _without_features_prefix(weights: Weights) -> Weights:
    return {name.removeprefix("features."): value for name, value in weights.items()}


@dataclass(frozen=True)
class Backbone:
    build: Callable[[], nn.Module]
    pretrained: str | None = None  # The Hugging Face repository or URL of its starting weights.
    rename: Callable[[Weights], Weights] = _without_features_prefix


_DINOV2 = "timm/vit_small_patch14_dinov2.lvd142m"
_XCEPTION = (
    "https://github.com/rwightman/pytorch-image-models/releases/download/v0.1-cadene/"
    "xception-43020ad28.pth"
)
BACKBONES = {
    "densenet161": Backbone(partial(_densenet, "densenet161", 384), "timm/densenet161.tv_in1k"),
    "densenet121": Backbone(partial(_densenet, "densenet121", 256), "timm/densenet121.ra_in1k"),
    "resnet18": Backbone(partial(_resnet, "resnet18", 512), "timm/resnet18.a1_in1k"),
    "resnet18_3": Backbone(partial(_resnet, "resnet18", 256, 3), "timm/resnet18.a1_in1k"),
    "resnet50": Backbone(partial(_resnet, "resnet50", 2048), "timm/resnet50.a1_in1k"),
    "xception": Backbone(partial(_timm, "legacy_xception"), _XCEPTION),
    "efficientnet_b0": Backbone(partial(_timm, "efficientnet_b0"), "timm/efficientnet_b0.ra_in1k"),
    "meso4": Backbone(partial(MesoNet, inception=False)),
    "meso_inception4": Backbone(partial(MesoNet, inception=True)),
    "dinov2_small": Backbone(partial(vit.VisionTransformer, 12), _DINOV2, vit.from_timm),
    "dinov2_small_texture": Backbone(
        partial(vit.VisionTransformer, 12, texture=True), _DINOV2, vit.from_timm
    ),
    "dinov2_small_8": Backbone(partial(vit.VisionTransformer, 8), _DINOV2, vit.from_timm),
    "small_cnn": Backbone(SmallCnn),
}


def find_backbone(name: str) -> Backbone:
    if name not in BACKBONES:
        raise ValueError(f"unknown backbone {name!r}; choose from {', '.join(BACKBONES)}")
    return BACKBONES[name]
