"""Options that several subcommands share."""

import argparse
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any

from synthface.training.recipe import Recipe

if TYPE_CHECKING:
    from synthface.training.loop import Machine


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="cpu, cuda, cuda:1, ... (default: the best one)")


def add_training(parser: argparse.ArgumentParser) -> None:
    add_device(parser)
    parser.add_argument(
        "--workers",
        type=int,
        help="processes that load data (default: the cores, up to 16, on a GPU; else 0)",
    )
    parser.add_argument(
        "--pretrained",
        nargs="+",
        default=(),
        metavar="SOURCE",
        help="starting weights: a file, a Hugging Face name, or none; one source for all "
        "pretrained branches or one each (default: each backbone's usual ones)",
    )


@contextmanager
def machine_from(args: argparse.Namespace) -> Iterator["Machine"]:
    """The machine that `add_training`'s options ask for, joined to its `torchrun` peers."""
    from synthface.devices import resolve_device
    from synthface.training.distributed import joined
    from synthface.training.loop import Machine

    with joined(resolve_device(args.device)) as device:
        cores = (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        workers = 0 if device.type == "cpu" else min(16, cores)
        yield Machine(device, workers if args.workers is None else args.workers)


def add_recipe(parser: argparse.ArgumentParser, only: Collection[str] | None = None) -> None:
    """One flag for each recipe setting, or for those in `only`."""
    group = parser.add_argument_group("changes to the recipe")
    for setting in fields(Recipe):
        if only is not None and setting.name not in only:
            continue
        kind: dict[str, Any] = {"type": setting.type, "choices": setting.metadata["choices"]}
        if setting.type is bool:
            kind = {"action": argparse.BooleanOptionalAction}
        elif isinstance(setting.default, tuple):
            kind = {"nargs": "*", "metavar": "NAME"}
        flag = "--" + setting.name.replace("_", "-")
        group.add_argument(flag, help=setting.metadata["help"], **kind)


def recipe_from(args: argparse.Namespace, base: Recipe) -> Recipe:
    given = {setting.name: getattr(args, setting.name, None) for setting in fields(Recipe)}
    changes: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in given.items()
        if value is not None
    }
    return replace(base, **changes)
