"""Meso4 and MesoInception4 (Afchar et al. 2018), up to their last hidden layer."""

import torch
from torch import Tensor, nn

_GRID = 4  # What the last pooling leaves of a 128 px face. Other shapes are averaged to it.


def _conv(before: int, after: int, kernel: int, dilation: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(before, after, kernel, padding=dilation * (kernel // 2), dilation=dilation),
        nn.ReLU(),
    )


class _Inception(nn.Module):
    """A 1x1 path beside three 3x3 ones of growing dilation."""

    def __init__(self, before: int, widths: tuple[int, int, int, int]) -> None:
        super().__init__()
        self.paths = nn.ModuleList([_conv(before, widths[0], 1)])
        for dilation, width in enumerate(widths[1:], 1):
            self.paths.append(
                nn.Sequential(_conv(before, width, 1), _conv(width, width, 3, dilation))
            )

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([path(features) for path in self.paths], 1)


class MesoNet(nn.Sequential):
    width = 16

    def __init__(self, inception: bool) -> None:
        first: list[tuple[nn.Module, int, int]]  # A stage, its width and its pooling.
        if inception:
            first = [(_Inception(3, (1, 4, 4, 2)), 11, 2), (_Inception(11, (2, 4, 4, 2)), 12, 2)]
        else:
            first = [(_conv(3, 8, 3), 8, 2), (_conv(8, 8, 5), 8, 2)]
        last = [(_conv(first[-1][1], 16, 5), 16, 2), (_conv(16, 16, 5), 16, 4)]
        super().__init__(
            *(
                nn.Sequential(stage, nn.BatchNorm2d(width), nn.MaxPool2d(pool, ceil_mode=True))
                for stage, width, pool in first + last
            ),
            nn.AdaptiveAvgPool2d(_GRID),
            nn.Flatten(),
            nn.Dropout(0.5),
            nn.Linear(16 * _GRID**2, self.width),
            nn.LeakyReLU(0.1),
            nn.Dropout(0.5),
        )
