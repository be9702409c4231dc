"""Run a paper's protocol and write its tables and plots."""

import argparse

from synthface.cli import add_commands


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_commands(parser, {"cross-modal": "reproduce_cross_modal", "facemask": "reproduce_facemask"})
