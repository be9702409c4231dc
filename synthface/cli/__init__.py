"""The `synthface` command: argument parsing and output only.

Each subcommand is a module with a docstring, `add_arguments(parser)` and `run(args) -> exit code`.
It imports torch inside `run`, so that `--help` is instant.
"""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from synthface import __version__

COMMANDS = (
    "predict", "prepare", "train", "evaluate", "reproduce", "calibrate", "spectra", "export",
    "info",
)  # fmt: skip
EXIT_FAILED = 2
EXIT_INTERRUPTED = 130
EXIT_PIPE_CLOSED = 141


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "synthface", description="Tell whether a face picture is synthetic."
    )
    parser.add_argument("--version", action="version", version=f"synthface {__version__}")
    add_commands(parser, {name: name for name in COMMANDS})
    return parser


def add_commands(parser: argparse.ArgumentParser, modules: dict[str, str]) -> None:
    """Add a subcommand for each name, from its module in this package."""
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, module_name in modules.items():
        module = import_module(f"synthface.cli.{module_name}")
        description = module.__doc__ or ""
        command = commands.add_parser(
            name,
            help=description.splitlines()[0],
            description=description,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        module.add_arguments(command)
        command.set_defaults(run=getattr(module, "run", None))


def main(arguments: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(arguments)
    try:
        return int(args.run(args))
    except BrokenPipeError:
        # Python flushes standard output again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return EXIT_PIPE_CLOSED
    except (ValueError, OSError, ModuleNotFoundError) as error:
        print(f"synthface: error: {error}", file=sys.stderr)
        return EXIT_FAILED
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
