"""The fused operators, each beside a reference in plain PyTorch."""

from synthface.ops.backend import describe

__all__ = ["describe"]
