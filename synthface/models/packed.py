"""A copy of a network that only predicts, with its weights laid out for this CPU."""

import copy
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from synthface.models import vit
from synthface.models.fused_block import FusedBlock, can_fuse
from synthface.models.network import Network

_onednn = torch.ops.mkldnn


@torch.no_grad()
def for_prediction(network: Network, device: torch.device, *, float32: bool = False) -> Network:
    """`network` itself is left as it is. Only a transformer's products ever leave float32."""
    network = copy.deepcopy(network).eval().requires_grad_(False).to(device, torch.float32)
    if not _has_onednn(device):
        return network
    for parent in list(network.modules()):
        _fold_batch_norms(parent)
        for name, child in list(parent.named_children()):
            if type(child) is vit.Block and can_fuse(device) and not float32:
                setattr(parent, name, FusedBlock(child))
            elif type(child) is nn.Conv2d and _gains_from_packing(child):
                setattr(parent, name, _Convolution(child))
    return network


def _has_onednn(device: torch.device) -> bool:
    is_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    return device.type == "cpu" and is_x86 and torch.backends.mkldnn.is_available()


def _gains_from_packing(layer: nn.Conv2d) -> bool:
    is_plain = layer.padding_mode == "zeros" and not isinstance(layer.padding, str)
    return is_plain and layer.in_channels // layer.groups >= 16


def _fold_batch_norms(parent: nn.Module) -> None:
    # Only in these do neighbouring children surely feed one another.
    if isinstance(parent, nn.Sequential) or type(parent).__module__.startswith("torchvision."):
        for (first, layer), (second, norm) in pairwise(list(parent.named_children())):
            if type(layer) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                setattr(parent, first, fuse_conv_bn_eval(layer, norm))
                setattr(parent, second, nn.Identity())


class _Convolution(nn.Module):
    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__()
        self._geometry = layer.padding, layer.stride, layer.dilation, layer.groups
        self._weight, self._bias = layer.weight.detach(), layer.bias

    def forward(self, images: Tensor) -> Tensor:
        weight = self._weight
        # The layout depends on the input's size. A wrong one is redone, slowly, at every call.
        if not weight.is_mkldnn:
            weight = _onednn._reorder_convolution_weight(weight, *self._geometry, images.shape)
            self._weight = weight
        features: Tensor = _onednn._convolution_pointwise(
            images, weight, self._bias, *self._geometry, "none", [], ""
        )
        return features
