"""Show the shipped models and which kernels are in use, or describe one model."""

import argparse
import json
import platform
from dataclasses import asdict

from synthface import __version__
from synthface.cli import startup
from synthface.shipped import SHIPPED, shipped_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        nargs="?",
        metavar="MODEL",
        help="a shipped model or a checkpoint, whose settings and provenance are printed as JSON",
    )


def run(args: argparse.Namespace) -> int:
    startup.import_torch()
    if args.model:
        _print_model(args.model)
    else:
        _print_installation()
    return 0


def _print_installation() -> None:
    import torch

    from synthface.devices import resolve_device
    from synthface.ops import describe

    print(f"synthface {__version__}, torch {torch.__version__}, Python {platform.python_version()}")
    print(f"Default device: {resolve_device(None)} ({torch.get_num_threads()} CPU threads)")
    print("Models:")
    for name, purpose in SHIPPED.items():
        missing = "" if shipped_path(name).is_file() else " [missing from this installation]"
        print(f"  {name:<10} {purpose}{missing}")
    print("Kernels:")
    for device, path in describe().items():
        print(f"  {device:<10} {path}")


def _print_model(model: str) -> None:
    from synthface.models.checkpoint import Checkpoint

    checkpoint = Checkpoint.load(model)
    description = {
        "model": model,
        **({"purpose": SHIPPED[model]} if model in SHIPPED else {}),
        "parameters": sum(weight.numel() for weight in checkpoint.network.parameters()),
        "architecture": asdict(checkpoint.network.architecture),
        "preprocessing": asdict(checkpoint.preprocessing),
        "calibration": asdict(checkpoint.calibration),
        "provenance": checkpoint.provenance,
    }
    print(json.dumps(description, indent=2, default=str))
