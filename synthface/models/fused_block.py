"""A transformer block as one CPU kernel, for prediction. `models.vit.Block` is its reference."""

import torch
from torch import Tensor, nn

from synthface.models import vit
from synthface.ops import backend
from synthface.ops.dispatch import dense


def can_fuse(device: torch.device) -> bool:
    return device.type == "cpu" and backend.cpu is not None and backend.cpu.has_transformer


class FusedBlock(nn.Module):
    """Multiplies in 16-bit integers, and has no gradient."""

    @torch.no_grad()
    def __init__(self, block: vit.Block) -> None:
        super().__init__()
        assert backend.cpu is not None
        self._kernels, self._width = backend.cpu, block.proj.in_features
        matrices, self._biases = _square_layers(block)
        self._pairs = torch.empty_like(matrices, dtype=torch.int16)
        self._scales = torch.empty_like(self._biases)
        self._kernels.pack_block(matrices.data_ptr(), self._weights)

    @property
    def _weights(self) -> tuple[int, int, int, int]:
        return self._pairs.data_ptr(), self._scales.data_ptr(), self._biases.data_ptr(), self._width

    def forward(self, tokens: Tensor) -> Tensor:
        if not tokens.is_cpu or tokens.ndim != 3 or tokens.shape[2] != self._width:
            raise ValueError(
                f"expected (N, tokens, {self._width}) on the CPU, "
                f"got {tuple(tokens.shape)} on {tokens.device}"
            )
        tokens = dense(tokens, torch.float32)
        out = torch.empty_like(tokens)
        addresses = tokens.data_ptr(), out.data_ptr()
        backend.launch(self._kernels.block, tokens, self._weights, *addresses, *tokens.shape[:2])
        return out


def _square_layers(block: vit.Block) -> tuple[Tensor, Tensor]:
    """The block as twelve square layers, with every norm's gain and every scale folded in.

    They are queries, keys, values, the attention's output, and both layers of each quarter of the
    perceptron.
    """
    width = block.proj.in_features
    qkv, fc1 = _after(block.norm1, block.qkv), _after(block.norm2, block.fc1)
    (query, key, value), (query_bias, _, value_bias) = (part.split(width) for part in qkv)
    query_scale, nothing = (width // vit.HEADS) ** -0.5, torch.zeros_like(query_bias)
    layers = [
        (query * query_scale, query_bias * query_scale),
        (key, nothing),  # The softmax ignores a shift of all keys, and it would only cost bits.
        (value, value_bias),
        (block.proj.weight * block.scale1[:, None], block.proj.bias * block.scale1),
    ]
    fc2 = (block.fc2.weight * block.scale2[:, None]).split(width, 1)
    for weight, bias, back in zip(*(part.split(width) for part in fc1), fc2, strict=True):
        layers += [(weight, bias), (back, block.fc2.bias * block.scale2 / len(fc2))]
    matrices, biases = (
        dense(torch.cat(parts), torch.float32) for parts in zip(*layers, strict=True)
    )
    return matrices, biases


def _after(norm: nn.LayerNorm, layer: nn.Linear) -> tuple[Tensor, Tensor]:
    return layer.weight * norm.weight, layer(norm.bias)
