import json

import helpers
import numpy as np
import onnxruntime
import pytest

from synthface import Detector
from synthface.calibration import Calibration
from synthface.cli import main
from synthface.models.backbones import BACKBONES, Backbone
from synthface.models.network import Architecture
from synthface.models.vit import VisionTransformer


def test_onnxruntime_matches_the_detector_at_any_batch_size(tmp_path, monkeypatch):
    monkeypatch.setitem(BACKBONES, "one_block", Backbone(lambda: VisionTransformer(1)))
    checkpoint = helpers.tiny_checkpoint(
        tmp_path / "model.pt",
        architecture=Architecture("one_block", "small_cnn"),
        calibration=Calibration({"joint": (3.0, 0.5), "spectrum": (4.0, -1.0)}),
        view="mask_crop",
        size=112,
    )
    command = ["export", "--model", str(tmp_path / "model.pt"), "--out", str(tmp_path / "m.onnx")]
    assert main(command) == 0
    assert main(command) == 2
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    detector = Detector(checkpoint, "cpu", float32=True)
    for picture in helpers.astronaut(), helpers.group(4, 1):
        crops = np.stack([crop.pixels for crop in detector.crops(picture)])
        faces = detector.predict(picture).faces
        names = ["p_synthetic", "p_rgb", "p_spectrum"]
        for name, scores in zip(names, session.run(names, {"crops": crops}), strict=True):
            assert scores == pytest.approx([getattr(face, name) for face in faces], abs=1e-3)
    settings = json.loads(session.get_modelmeta().custom_metadata_map["synthface"])
    assert settings["preprocessing"]["view"] == "mask_crop"
