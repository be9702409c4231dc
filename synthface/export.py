"""A model as one ONNX graph, from face crops to calibrated scores."""

import copy
import json
import os
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from synthface import __version__
from synthface.extras import require
from synthface.files import replacing
from synthface.models.checkpoint import Checkpoint
from synthface.preprocessing import to_tensor

FORMAT_VERSION = 1
TOLERANCE = 1e-3
_OPSET = 18
_LANDMARKS = np.array([(88, 108), (168, 108), (128, 152), (96, 192), (160, 192)], float)


class _Scores(nn.Module):
    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__()
        self.network = copy.deepcopy(checkpoint.network).cpu()
        self.calibration = checkpoint.calibration

    def forward(self, crops: Tensor) -> dict[str, Tensor]:
        log_odds: dict[str, Any] = {
            head: self.calibration.log_odds(logit, head)
            for head, logit in self.network(crops).items()
        }
        joint = log_odds.pop("joint")
        branches = {f"p_{head}": values.sigmoid() for head, values in log_odds.items()}
        return {"p_synthetic": joint.sigmoid(), "log_odds": joint, **branches}


def export_onnx(checkpoint: Checkpoint, path: str | os.PathLike[str]) -> float:
    """Write the graph if onnxruntime matches PyTorch on it. Return the largest difference."""
    require("onnxscript", "onnx", "exporting")
    runtime = require("onnxruntime", "onnx", "exporting")
    scores, crops = _Scores(checkpoint).eval().requires_grad_(False), _test_crops(checkpoint)
    expected = scores(crops)
    program = torch.onnx.export(
        scores,
        (crops[:2],),
        input_names=["crops"],
        output_names=list(expected),
        dynamic_shapes=[{0: torch.export.Dim("faces")}],
        opset_version=_OPSET,
        dynamo=True,
        verbose=False,
    )
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # Stack traces, with this machine's paths.
    settings = {
        "format_version": FORMAT_VERSION,
        "version": __version__,
        "preprocessing": asdict(checkpoint.preprocessing),
        "calibration": asdict(checkpoint.calibration),
        "provenance": checkpoint.provenance,
    }
    program.model.metadata_props["synthface"] = json.dumps(settings, default=str)
    graph = program.model_proto.SerializeToString()

    session = runtime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    names = [name for name in expected if name.startswith("p_")]
    outputs = session.run(names, {"crops": crops.numpy()})
    difference = float(np.abs(np.subtract(outputs, [expected[n].numpy() for n in names])).max())
    if not difference <= TOLERANCE:
        raise ValueError(
            f"onnxruntime differs from PyTorch by {difference:.2g}; nothing was written"
        )
    with replacing(path) as file:
        file.write(graph)
    return difference


def _test_crops(checkpoint: Checkpoint) -> Tensor:
    """Three crops of clouds, which like photos have detail at every scale."""
    random = np.random.default_rng(0)
    crops = []
    for _ in range(3):
        layers = [
            Image.fromarray(random.integers(0, 256, (side, side, 3), np.uint8)).resize((256, 256))
            for side in (4, 8, 16, 64, 256)
        ]
        clouds = Image.fromarray(np.mean([np.asarray(x) for x in layers], 0).astype(np.uint8))
        crops.append(to_tensor(checkpoint.preprocessing.crop(clouds, _LANDMARKS)))
    return torch.stack(crops)
