"""Choosing a device and a precision."""

import torch


def resolve_device(device: str | torch.device | None) -> torch.device:
    """The named device, or else the best one that works."""
    if device is None or device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(device)
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError) as error:
        raise ValueError(f"cannot use device {str(device)!r}: {error}") from error
    return device


def fast_dtype(device: torch.device) -> torch.dtype:
    """The narrowest float type that this hardware multiplies natively."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return torch.bfloat16
    return torch.float32
