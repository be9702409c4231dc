"""DINOv2-small (Oquab et al. 2023), read out at every block."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_PATCH, _WIDTH, HEADS, _GRID = 14, 384, 6, 16


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(_WIDTH, 1e-6), nn.LayerNorm(_WIDTH, 1e-6)
        self.qkv, self.proj = nn.Linear(_WIDTH, 3 * _WIDTH), nn.Linear(_WIDTH, _WIDTH)
        self.fc1, self.fc2 = nn.Linear(_WIDTH, 4 * _WIDTH), nn.Linear(4 * _WIDTH, _WIDTH)
        self.scale1, self.scale2 = (nn.Parameter(torch.ones(_WIDTH)) for _ in range(2))

    def forward(self, tokens: Tensor) -> Tensor:
        heads = self.qkv(self.norm1(tokens)).unflatten(2, (3, HEADS, -1)).unbind(2)
        query, key, value = (head.transpose(1, 2) for head in heads)
        if self.training and tokens.is_cpu:  # There the fused op's backward is three times slower.
            attended = (query * query.shape[3] ** -0.5 @ key.mT).softmax(3) @ value
        else:
            attended = F.scaled_dot_product_attention(query, key, value)
        tokens = torch.addcmul(tokens, self.proj(attended.transpose(1, 2).flatten(2)), self.scale1)
        return torch.addcmul(tokens, self.fc2(F.gelu(self.fc1(self.norm2(tokens)))), self.scale2)


class Texture(nn.Module):
    """Each patch's energy in learnt bands of fine detail, which DINOv2's own embedding blurs away.

    It starts at zero, and so leaves a pretrained transformer as it was.
    """

    def __init__(self, bands: int = 32) -> None:
        super().__init__()
        self.filters = nn.Conv2d(3, bands, 6, 2, 3, bias=False)
        self.standardise = nn.BatchNorm2d(bands, affine=False)
        self.embed = nn.Conv2d(bands, _WIDTH, 1, bias=False)
        nn.init.zeros_(self.embed.weight)

    def forward(self, images: Tensor) -> Tensor:
        rows = images[:, :, :-2] + images[:, :, 1:-1] + images[:, :, 2:]
        blurred = (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) / 9  # Faster than pooling.
        detail = 20 * (images[:, :, 1:-1, 1:-1] - blurred)
        energy = F.avg_pool2d(self.filters(detail).abs(), _PATCH // 2).float()
        # DINOv2's tokens start small, and a larger addition would drown them.
        embedding: Tensor = self.embed(0.1 * self.standardise((energy + 0.02).log()))
        return embedding


class VisionTransformer(nn.Module):
    """Embeds a picture as each block's class token and mean patch token.

    Early blocks still hold the texture that a generator leaves; late ones keep mostly meaning.
    """

    def __init__(self, depth: int, *, texture: bool = False) -> None:
        super().__init__()
        self.width = 2 * _WIDTH * depth
        self.patches = nn.Conv2d(3, _WIDTH, _PATCH, _PATCH)
        self.texture = Texture() if texture else None
        self.positions = nn.Parameter(torch.zeros(1, _WIDTH, _GRID, _GRID))
        self.class_token = nn.Parameter(torch.zeros(1, 1, _WIDTH))
        self.blocks = nn.ModuleList(Block() for _ in range(depth))
        # Most of a summary is the same for every face. A head learns far faster without that part.
        self.standardise = nn.BatchNorm1d(self.width, eps=1e-3, affine=False)

    def forward(self, images: Tensor) -> Tensor:
        patches = self.patches(images)
        if self.texture is not None:
            patches = patches + self.texture(images)
        tokens = (patches + _resized(self.positions, patches.shape[2:])).flatten(2).transpose(1, 2)
        tokens = torch.cat([self.class_token.expand(tokens.shape[0], -1, -1), tokens], 1)
        summaries = []
        for block in self.blocks:
            tokens = block(tokens)
            summaries += [tokens[:, 0], tokens.mean(1)]
        embedding = F.layer_norm(torch.stack(summaries, 1), (_WIDTH,)).flatten(1)
        if self.training:
            self.standardise.train(len(embedding) > 1)  # One face has no statistics of its own.
        standardised: Tensor = self.standardise(embedding)
        return standardised * (8 / math.sqrt(self.width))


def _resized(positions: Tensor, grid: tuple[int, ...]) -> Tensor:
    if positions.shape[2:] == grid:
        return positions
    return F.interpolate(positions, grid, mode="bicubic", antialias=True)


def from_timm(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Rename timm's DINOv2 weights, and bring their positions to our grid."""
    renamed = {}
    for name, value in weights.items():
        for old, new in (
            ("patch_embed.proj", "patches"), ("attn.", ""), ("mlp.", ""),
            ("ls1.gamma", "scale1"), ("ls2.gamma", "scale2"),
        ):  # fmt: skip
            name = name.replace(old, new)
        renamed[name] = value.float()
    first, rest = renamed["pos_embed"][:, :1], renamed["pos_embed"][:, 1:]
    side = round(rest.shape[1] ** 0.5)
    positions = _resized(rest.transpose(1, 2).unflatten(2, (side, side)), (_GRID, _GRID))
    return {**renamed, "class_token": renamed["cls_token"] + first, "positions": positions}
