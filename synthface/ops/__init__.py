"""The fused operators, each beside a reference in plain PyTorch."""


def describe() -> dict[str, str]:
    """Say which code runs the operators on the CPU and on CUDA."""
    reason = "reference (the extension is not built)"
    return {"cpu": reason, "cuda": reason}
