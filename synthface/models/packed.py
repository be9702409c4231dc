"""A copy of a network that only predicts, with its weights laid out for this CPU.

PyTorch's default float32 matrix product takes over twice as long as oneDNN's on AMD cores, and
oneDNN's own is faster still on weights that were reordered beforehand.
"""

import copy
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from synthface.devices import fast_dtype
from synthface.models import vit
from synthface.models.network import Network

_TYPICAL_TOKENS = 257  # Only a hint for the layout.
_onednn = torch.ops.mkldnn


def product_dtype(network: Network, device: torch.device) -> torch.dtype:
    """The fastest type for this network's products. Only a transformer's leave float32."""
    has_transformer = any(type(module) is vit.Block for module in network.modules())
    if has_transformer and _has_onednn(device) and _onednn._is_mkldnn_bf16_supported():
        return fast_dtype(device)
    return torch.float32


@torch.no_grad()
def for_prediction(network: Network, device: torch.device, dtype: torch.dtype) -> Network:
    """`network` itself is left as it is. Convolutions, sums and heads stay in float32."""
    network = copy.deepcopy(network).eval().requires_grad_(False).to(device, torch.float32)
    if not _has_onednn(device):
        return network
    for parent in list(network.modules()):
        _fold_batch_norms(parent)
        for name, child in list(parent.named_children()):
            if type(child) is vit.Block:
                setattr(parent, name, _Block(child, dtype))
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
        self._weight = _onednn._reorder_convolution_weight(layer.weight, *self._geometry)
        self._bias = layer.bias

    def forward(self, images: Tensor) -> Tensor:
        features: Tensor = _onednn._convolution_pointwise(
            images, self._weight, self._bias, *self._geometry, "none", [], ""
        )
        return features


class _Linear:
    """A linear layer with its outputs multiplied by `scale`, and then perhaps a GELU."""

    def __init__(
        self, layer: nn.Linear, dtype: torch.dtype, scale: Tensor | None = None, gelu: bool = False
    ) -> None:
        scale = torch.ones_like(layer.bias) if scale is None else scale
        weight = (layer.weight * scale[:, None]).to(dtype)
        self._weight = _onednn._reorder_linear_weight(weight, _TYPICAL_TOKENS)
        self._bias = layer.bias * scale
        self._activation = "gelu" if gelu else "none"

    def __call__(self, rows: Tensor) -> Tensor:
        outputs: Tensor = _onednn._linear_pointwise(
            rows.to(self._weight.dtype), self._weight, self._bias, self._activation, [], "none"
        )
        return outputs


class _Block(nn.Module):
    def __init__(self, block: vit.Block, dtype: torch.dtype) -> None:
        super().__init__()
        self.norm1, self.norm2 = block.norm1, block.norm2
        width = block.qkv.in_features
        query_scale = torch.ones_like(block.qkv.bias)
        query_scale[:width] = (width // vit.HEADS) ** -0.5
        self._qkv = _Linear(block.qkv, dtype, query_scale)
        self._proj = _Linear(block.proj, dtype, block.scale1)
        self._fc1 = _Linear(block.fc1, dtype, gelu=True)
        self._fc2 = _Linear(block.fc2, dtype, block.scale2)

    def forward(self, tokens: Tensor) -> Tensor:
        heads = self._qkv(self.norm1(tokens)).unflatten(2, (3, vit.HEADS, -1))
        query, key, value = heads.unbind(2)
        # The softmax ignores a shift of all keys, and smaller scores lose less to rounding.
        key = key - key.mean(1, keepdim=True)
        weights = (query.transpose(1, 2) @ key.permute(0, 2, 3, 1)).softmax(3)
        attended = (weights @ value.transpose(1, 2)).transpose(1, 2).flatten(2)
        tokens = tokens + self._proj(attended)
        return tokens + self._fc2(self._fc1(self.norm2(tokens)))
