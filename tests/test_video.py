import sys

import numpy as np
import pytest
from clips import number_of, numbered, write_clip
from helpers import faceless, portrait, tiny_checkpoint
from hypothesis import given, settings
from hypothesis import strategies as st

from synthface import Detector, FaceResult, ImageError, Result, faces
from synthface.video import FrameResult, is_video, pool_frames, predict_video
from synthface.video_frames import Video


@pytest.fixture(scope="module")
def detector():
    return Detector(tiny_checkpoint(), "cpu")


@pytest.fixture(scope="module")
def counting_clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    kinds = {
        "closed.mp4": {},
        "open.mkv": {"x264": "keyint=12:open-gop=1:bframes=3:b-adapt=0:scenecut=0"},
        "one_keyframe.mov": {"x264": "keyint=infinite:scenecut=0"},
        "late_start.ts": {},
        "old.avi": {"codec": "mpeg4"},
        "no_length.webm": {"codec": "libvpx", "live": "1"},
    }
    return [
        Video.open(write_clip(folder / name, numbered(100), **options))
        for name, options in kinds.items()
    ]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.sets(st.integers(0, 99), min_size=1, max_size=8), st.sampled_from([1, 5]))
def test_the_frames_are_those_asked_for_with_their_times(counting_clips, starts, run):
    expected = sorted({start + step for start in starts for step in range(run)} & {*range(100)})
    for video in counting_clips:
        frames = list(video.frames([start / 10 for start in sorted(starts)], run))
        assert [number_of(picture) for _, picture in frames] == expected, video.path
        assert [time for time, _ in frames] == pytest.approx([n / 10 for n in expected])
        assert video.duration == pytest.approx(10, abs=0.11)


@pytest.mark.parametrize("rotation", [90, 180, -90])
def test_rotation_metadata_is_honoured(tmp_path, rotation):
    shown = portrait(96).crop((0, 0, 64, 96))
    path = write_clip(tmp_path / "a.mp4", [shown.rotate(-rotation, expand=True)], rotation=rotation)
    ((_, picture),) = Video.open(path).frames([0])
    assert np.abs(np.asarray(picture, float) - np.asarray(shown)).mean() < 10


def test_metadata_in_another_encoding_is_no_obstacle(tmp_path):
    path = write_clip(tmp_path / "a.avi", numbered(3), codec="mpeg4")
    assert b"Lavf" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"Lavf", "Café".encode("latin-1")))
    assert [number_of(picture) for _, picture in Video.open(path).frames([0], 3)] == [0, 1, 2]


def test_wide_pixels_are_made_square(tmp_path):
    path = write_clip(tmp_path / "a.mp4", [portrait(96).resize((48, 96))], aspect=2)
    ((_, picture),) = Video.open(path).frames([0])
    assert picture.size == (96, 96)


def test_each_frame_is_judged_as_its_picture_would_be(tmp_path, detector):
    path = write_clip(tmp_path / "http:a.mp4", [portrait(96)] * 10 + [faceless(96)] * 10)
    (video,) = predict_video([detector], path, fps=2)
    assert [frame.time for frame in video.frames] == [0, 0.5, 1, 1.5]
    assert [len(frame.result.faces) for frame in video.frames] == [1, 1, 0, 0]
    ((_, first),) = Video.open(path).frames([0])
    alone = detector.predict(first).p_synthetic
    assert video.frames[0].result.p_synthetic == pytest.approx(alone, abs=1e-5)


def test_several_detectors_share_one_search(tmp_path, detector, monkeypatch):
    path = write_clip(tmp_path / "a.mp4", [portrait(96)] * 4)
    other = Detector(tiny_checkpoint(seed=1, view="mask_crop"), "cpu")
    apart = [predict_video([each], path)[0] for each in (detector, other)]
    searches, find = [], faces.find_faces
    monkeypatch.setattr(
        "synthface.detector.find_faces", lambda *a, **k: searches.append(a) or find(*a, **k)
    )
    assert predict_video([detector, other], path) == apart
    assert len(searches) == 4
    assert apart[0] != apart[1]


def test_a_long_video_is_sampled_to_its_end(counting_clips, detector):
    (video,) = predict_video([detector], counting_clips[0].path, max_frames=4)
    assert [frame.time for frame in video.frames] == [0, 2.5, 5, 7.5]
    assert (video.verdict, video.p_synthetic) == ("no_face", None)


def test_a_short_video_still_gets_ten_frames(tmp_path, detector):
    (video,) = predict_video([detector], write_clip(tmp_path / "a.mp4", numbered(20)))
    assert [frame.time for frame in video.frames] == pytest.approx(np.arange(10) / 5)


def _scrambled(data):
    middle = len(data) // 2
    return data[:middle] + np.random.default_rng(0).bytes(2000) + data[middle + 2000 :]


@pytest.mark.parametrize(
    ("name", "options", "damage", "message"),
    [
        ("a.mp4", {}, lambda data: b"", "empty"),
        ("a.mp4", {}, lambda data: b"<html>404</html>", "not a video"),
        ("a.mp4", {}, lambda data: b"ffconcat version 1.0\nfile other.mp4\n", "not a video"),
        ("a.mp4", {}, lambda data: data[: len(data) // 2], "cut off"),
        ("a.mov", {"movflags": "faststart"}, lambda data: data[: len(data) // 2], "cut-off"),
        ("a.mkv", {}, lambda data: data[: len(data) // 2], "cut-off"),
        ("a.mp4", {}, _scrambled, "damaged"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, detector, name, options, damage, message):
    pictures = [faceless(64).rotate(9 * turn) for turn in range(40)]
    path = write_clip(tmp_path / name, pictures, **options)
    write_clip(tmp_path / "other.mp4", pictures[:2])
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ImageError, match=f"{name}: .*{message}"):
        predict_video([detector], path)


def test_a_missing_file_a_bad_rate_and_a_missing_extra_are_explained(detector, monkeypatch):
    with pytest.raises(ImageError, match=r"absent\.mp4: No such file"):
        predict_video([detector], "absent.mp4")
    with pytest.raises(ValueError, match="fps"):
        predict_video([detector], "absent.mp4", fps=0)
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(ModuleNotFoundError, match=r"\.\[video\]"):
        predict_video([detector], "absent.mp4")


def test_videos_are_known_by_suffix():
    assert is_video("IMG_0001.MOV")
    assert not is_video("clip.mp4.jpg")


def _frames(real=0, synthetic=0, degraded=0, no_face=0):
    def result(verdict, p, too_degraded=False):
        return Result(verdict, p, (FaceResult((), (), verdict, p, None, None, too_degraded),))

    results = [result("real", 0.1)] * real + [result("synthetic", 0.99)] * synthetic
    results += [result("uncertain", 0.999, True)] * degraded + [Result("no_face")] * no_face
    return [FrameResult(time, result) for time, result in enumerate(results)]


@pytest.mark.parametrize(
    ("counts", "verdict"),
    [
        ({"real": 285, "synthetic": 15}, "real"),
        ({"real": 14, "synthetic": 6}, "uncertain"),
        ({"real": 10, "synthetic": 10}, "uncertain"),
        ({"real": 9, "synthetic": 11}, "synthetic"),
        ({"synthetic": 5, "no_face": 50}, "synthetic"),
        ({"synthetic": 2, "no_face": 50}, "uncertain"),
        ({"synthetic": 1}, "synthetic"),
        ({"real": 4, "degraded": 16}, "real"),
        ({"degraded": 16}, "uncertain"),
    ],
)
def test_pooling(counts, verdict):
    assert pool_frames(_frames(**counts), 1.0).verdict == verdict
