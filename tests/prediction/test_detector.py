import io
import itertools
import math
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import helpers
import numpy as np
import pytest
import torch
from PIL import Image

from synthface import Detector, ImageError
from synthface import detector as detector_module
from synthface.calibration import Calibration
from synthface.detector import predict_together
from synthface.models.backbones import BACKBONES
from synthface.models.network import Architecture
from synthface.preprocessing import to_tensor
from synthface.runtime import use_one_core
from synthface.shipped import SHIPPED, shipped_path

FACE = helpers.portrait(96)
MIXED = [FACE, helpers.faceless(), b"junk", helpers.group(3, 1, 64), helpers.portrait(130)]
VERDICTS = ["real", "no_face", "error", "real", "real"]
NEVER_ACCUSES = Calibration(real_below=50, synthetic_above=50)


@pytest.fixture(scope="module")
def detector():
    return Detector(helpers.tiny_checkpoint(calibration=NEVER_ACCUSES), "cpu")


def with_log_odds(log_odds, **calibration):
    scaling = {"joint": (0.0, log_odds)}
    return Detector(helpers.tiny_checkpoint(calibration=Calibration(scaling, **calibration)), "cpu")


def assert_close(results, expected, tolerance):
    assert [len(result.faces) for result in results] == [len(result.faces) for result in expected]
    scores = [[result.p_synthetic for result in each] for each in (results, expected)]
    assert scores[0] == pytest.approx(scores[1], abs=tolerance)


def test_every_input_form_gives_one_result(detector, tmp_path):
    FACE.save(path := tmp_path / "no extension", "PNG")
    data = path.read_bytes()
    forms = [str(path), data, io.BytesIO(data), FACE, np.asarray(FACE), to_tensor(FACE) / 255]
    expected = detector.predict(path)
    assert all(detector.predict(form) == expected for form in forms)
    (face,) = expected.faces
    assert expected.p_synthetic == face.p_synthetic != face.p_rgb != face.p_spectrum


def test_no_face_has_no_score_and_junk_raises(detector):
    result = detector.predict(helpers.faceless())
    assert (result.verdict, result.p_synthetic, result.faces) == ("no_face", None, ())
    with pytest.raises(ImageError):
        detector.predict(b"junk")


@pytest.mark.parametrize(
    ("log_odds", "verdict"), [(-2, "real"), (0, "uncertain"), (2, "synthetic")]
)
def test_thresholds(log_odds, verdict):
    result = with_log_odds(log_odds, real_below=-1, synthetic_above=1).predict(FACE)
    assert result.verdict == result.faces[0].verdict == verdict
    assert result.p_synthetic == pytest.approx(1 / (1 + math.exp(-log_odds)))


def test_a_face_too_small_to_judge_is_never_accused():
    result = with_log_odds(9, min_eye_distance=40).predict(FACE)
    assert result.verdict == "uncertain" and result.faces[0].too_degraded


def test_one_face_among_many_must_clear_a_higher_bar():
    result = with_log_odds(1.5, synthetic_above=1).predict(MIXED[3])
    assert [face.verdict for face in result.faces] == ["uncertain"] * 3


def test_a_damaged_model_gives_no_verdict():
    checkpoint = helpers.tiny_checkpoint()
    checkpoint.network.heads["joint"].bias.data.fill_(math.nan)
    with pytest.raises(ValueError, match="not finite"):
        Detector(checkpoint, "cpu").predict(FACE)


def test_predict_many_keeps_order_and_agrees_with_predict(detector):
    results = list(detector.predict_many([*MIXED, None]))
    assert [result.verdict for result in results] == [*VERDICTS, "error"]
    assert "not a picture" in results[2].error
    assert_close(results[3:5], [detector.predict(image) for image in MIXED[3:]], 1e-5)


def test_predict_many_is_lazy(detector):
    counter = itertools.count()
    results = detector.predict_many(FACE for _ in counter)
    assert next(counter) == 0
    assert next(results).verdict == "real"
    results.close()
    assert next(counter) < 20


def test_a_source_may_refill_its_buffer_or_close_its_files(detector):
    def source():
        buffer = np.zeros((96, 96, 3), np.uint8)
        for image in FACE, helpers.faceless(96), FACE:
            buffer[:] = image
            yield buffer
            buffer[:] = 0
            with Image.open(io.BytesIO(helpers.encoded(image))) as opened:
                yield opened

    assert [len(result.faces) for result in detector.predict_many(source())] == [1, 1, 0, 0, 1, 1]


def test_results_before_a_failing_source_are_not_lost(detector):
    results = detector.predict_many(FACE if 1 / (2 - index) else None for index in range(3))
    assert [next(results).verdict for _ in range(2)] == ["real", "real"]
    with pytest.raises(ZeroDivisionError):
        next(results)


@pytest.mark.parametrize(
    "one", ["a.jpg", b"ab", FACE, np.asarray(FACE), to_tensor(FACE), io.BytesIO()]
)
def test_predict_many_refuses_a_single_picture_at_once(detector, one):
    with pytest.raises(TypeError, match="use predict"):
        detector.predict_many(one)


def test_predict_many_takes_a_batch_tensor(detector):
    batch = torch.stack([to_tensor(FACE), to_tensor(helpers.faceless(96))])
    for images in batch / 255, batch.permute(0, 2, 3, 1).numpy():
        assert [result.verdict for result in detector.predict_many(images)] == VERDICTS[:2]


def test_several_models_share_one_search(detector, monkeypatch):
    other = Detector(helpers.tiny_checkpoint(seed=1, view="mask_crop"), "cpu")
    expected = [detector.predict(FACE), other.predict(FACE)]
    searches, find_faces = [], detector_module.find_faces
    monkeypatch.setattr(
        detector_module, "find_faces", lambda *a, **k: searches.append(1) or find_faces(*a, **k)
    )
    (results,) = predict_together([detector, other], [FACE])
    assert_close(results, expected, 1e-5)
    assert len(searches) == 1


def test_faces_of_several_pictures_share_an_accelerators_batch(detector, monkeypatch):
    expected = list(detector.predict_many(MIXED))
    monkeypatch.setattr(detector, "_pictures_a_batch", 3)
    assert_close(list(detector.predict_many(MIXED)), expected, 1e-5)


def test_threads_share_a_detector_whatever_their_autocast(detector):
    def predict(index):
        with torch.autocast("cpu", enabled=index % 2 == 1):
            result = detector.predict(MIXED[3 + index % 2])
            assert torch.is_autocast_enabled("cpu") == (index % 2 == 1)
            return result

    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(predict, range(8))), [predict(0), predict(1)] * 4, 1e-5)


def test_workers_take_one_core_without_touching_other_threads():
    def threads_seen(initializer=None):
        with ThreadPoolExecutor(1, initializer=initializer) as pool:
            return pool.submit(torch.get_num_threads).result()

    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        assert threads_seen(use_one_core) == 1 or sys.platform != "linux"
        assert threads_seen() == torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(before)


def test_predicting_changes_no_global_state_and_uses_no_network(tmp_path):
    helpers.tiny_checkpoint(tmp_path / "model.pt")
    FACE.save(tmp_path / "face.jpg")
    script = """
import sys, torch
from PIL import Image, ImageFile
def state():
    return (torch.get_rng_state().tolist(), torch.get_num_threads(), torch.is_grad_enabled(),
            torch.is_inference_mode_enabled(), Image.MAX_IMAGE_PIXELS,
            ImageFile.LOAD_TRUNCATED_IMAGES)
sockets = []
sys.addaudithook(lambda event, _: event.startswith("socket.") and sockets.append(event))
before = state()
from synthface import Detector
detector = Detector.load("model.pt", "cpu")
results = detector.predict_many(["face.jpg"] * 2)
assert next(results).faces and detector.predict("face.jpg").faces
assert state() == before and not sockets
assert not {"synthface.training", "torchvision", "torch._dynamo"} & set(sys.modules)
"""
    root = f"import sys; sys.path[:0] = {sys.path!r}\n"
    subprocess.run([sys.executable, "-c", root + script], cwd=tmp_path, check=True)


def test_a_detector_can_be_sent_to_another_process(detector):
    assert pickle.loads(pickle.dumps(detector)).predict(FACE) == detector.predict(FACE)


@pytest.mark.parametrize(
    "backbone", sorted(set(BACKBONES) - {"densenet161", "dinov2_small", "resnet18", "resnet50"})
)
def test_packed_networks_match_the_plain_ones(backbone):
    checkpoint = helpers.tiny_checkpoint(architecture=Architecture(backbone, None), size=112)
    generator = torch.Generator().manual_seed(0)
    for name, value in checkpoint.network.state_dict().items():
        if name.endswith(("running_var", "running_mean", "scale1", "scale2")):
            value += torch.rand(value.shape, generator=generator) / 4
    crop = to_tensor(FACE.resize((112, 56)))
    layers = list(checkpoint.network.modules())
    expected = checkpoint.network(crop[None])["joint"].item()
    for float32, tolerance in (True, 1e-4), (False, 2e-3):
        (heads,) = Detector(checkpoint, "cpu", float32=float32).log_odds([crop])
        assert heads["joint"] == pytest.approx(expected, abs=tolerance, rel=tolerance)
    assert list(checkpoint.network.modules()) == layers


def shipped(name, device, **options):
    if not shipped_path(name).is_file():
        pytest.skip(f"{name} is not in this checkout")
    return Detector.load(name, device, **options)


@pytest.mark.parametrize("name", SHIPPED)
def test_shipped_models_agree_with_float32_and_accuse_no_real_photo(name):
    photos = [helpers.astronaut(), helpers.grace_hopper()]
    results = list(shipped(name, "cpu").predict_many(photos))
    assert_close(results, list(map(shipped(name, "cpu", float32=True).predict, photos)), 2e-3)
    assert "synthetic" not in [result.verdict for result in results]


@pytest.mark.gpu
@pytest.mark.parametrize("name", SHIPPED)
def test_cuda_agrees_with_the_cpu_whatever_shares_the_batch(name):
    photos = [helpers.astronaut(), *MIXED, helpers.group(8, 5, 64), helpers.grace_hopper()]
    detector = shipped(name, "cuda")
    results = list(detector.predict_many(photos))
    assert_close(results, list(shipped(name, "cpu").predict_many(photos)), 0.01)
    assert_close(results[-1:], [detector.predict(photos[-1])], 2e-3)
    assert detector.explain(photos[0]).faces[0].evidence.any()
