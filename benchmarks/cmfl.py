"""Times forward plus backward of `cmfl_loss` against eager torch and `torch.compile`.

python benchmarks/cmfl.py [--device cuda]
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from timing import duration, graphed, hardware, measure, parse_options, print_table, versus
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from synthface.losses import cmfl_loss
from synthface.ops import describe
from synthface.ops.cmfl import Settings, cmfl_reference


def eager_loss(a: Tensor, b: Tensor, target: Tensor, joint: Tensor) -> Tensor:
    """The equations in as few operators as they allow, with no care for extreme logits."""
    entropy_a = binary_cross_entropy_with_logits(a, target, reduction="none")
    entropy_b = binary_cross_entropy_with_logits(b, target, reduction="none")
    p_a, p_b = torch.exp(-entropy_a), torch.exp(-entropy_b)
    harmonic_mean = 2 * p_a * p_b / (p_a + p_b)
    terms = (1 - p_b * harmonic_mean) ** 3 * entropy_a + (1 - p_a * harmonic_mean) ** 3 * entropy_b
    return 0.5 * binary_cross_entropy_with_logits(joint, target) + 0.5 * terms.mean()


def compare(count: int, device: str, seconds: float) -> Iterator[list[str]]:
    torch.manual_seed(0)
    a, b, joint = (torch.randn(count, device=device, requires_grad=True) for _ in range(3))
    target = torch.rand(count, device=device).round()

    def step(loss: Callable[..., Tensor]) -> tuple[Tensor, ...]:
        return torch.autograd.grad(loss(a, b, target, joint), (a, b, joint))

    losses = {
        "ours": cmfl_loss,
        "eager": eager_loss,
        "reference": functools.partial(cmfl_reference, settings=Settings(1, 1, 3, 0.5, "mean")),
        "compiled": torch.compile(eager_loss, dynamic=False),
        "floor": lambda a, b, target, joint: NoWork.apply(a, b, joint),
    }
    torch.testing.assert_close(step(cmfl_loss), step(eager_loss), rtol=1e-3, atol=1e-5 / count)
    calls = {name: functools.partial(step, loss) for name, loss in losses.items()}
    ours, *rivals, floor = measure(calls, device, seconds, rounds=9).values()
    yield [f"{count:,}", duration(ours), *(versus(t, ours) for t in rivals), duration(floor)]
    if device == "cuda":
        replays = {name: graphed(call) for name, call in calls.items() if name != "floor"}
        ours, *rivals = measure(replays, device, seconds).values()
        yield [f"{count:,}, CUDA graph", duration(ours), *(versus(t, ours) for t in rivals), ""]


class NoWork(torch.autograd.Function):
    """What autograd itself costs a call."""

    @staticmethod
    def forward(ctx: Any, *logits: Tensor) -> Tensor:
        ctx.gradients = tuple(x.detach() for x in logits)
        return logits[0].new_empty(())

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
        return ctx.gradients


def main() -> None:
    device, seconds = parse_options(__doc__)
    print(f"{hardware(device)}: {describe()[device]}\n")
    header = ["Samples", "`cmfl_loss`", "Eager", "Reference", "Compiled", "Autograd alone"]
    print_table(header, (row for count in (128, 2**20) for row in compare(count, device, seconds)))


if __name__ == "__main__":
    main()
