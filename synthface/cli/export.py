"""Write a model as ONNX, with the spectrum and the calibration inside the graph.

The graph takes uint8 face crops, as `Detector.crops` gives them. Finding faces is not part of it.
"""

import argparse
import logging
import warnings

from synthface.cli import outputs, startup


def add_arguments(parser: argparse.ArgumentParser) -> None:
    outputs.add_model_and_out(parser, "the ONNX file to write")


def run(args: argparse.Namespace) -> int:
    outputs.check_out(args)
    startup.import_torch()
    from synthface.export import export_onnx
    from synthface.models.checkpoint import Checkpoint

    checkpoint = Checkpoint.load(args.model)
    # The exporter's notices are about torch's own code, and the result is checked anyway.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        difference = export_onnx(checkpoint, args.out)
    print(f"Wrote {args.out}. In onnxruntime its probabilities differ by {difference:.1g} at most.")
    return 0
