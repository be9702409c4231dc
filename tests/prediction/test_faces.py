import csv
from pathlib import Path

import helpers
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps
from skimage import data

from synthface import mtcnn
from synthface.faces import Pose, cut_out, find_faces
from synthface.images import load_image
from synthface.preprocessing import Preprocessing

SAMPLE = Path(__file__).parents[3] / "shared/corpus/sample"


def crop_of(picture):
    (face,) = find_faces(picture)
    return np.asarray(Preprocessing().crop(picture, face.landmarks), float)


def test_landmarks_are_on_the_eyes_nose_and_mouth():
    (face,) = find_faces(helpers.astronaut())
    expected = [(204, 100), (246, 103), (224, 125), (203, 140), (244, 143)]
    assert np.abs(face.landmarks - expected).max() < 5


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_turned_photo_gives_the_same_crop(turns):
    photo = helpers.grace_hopper()
    assert np.abs(crop_of(photo.rotate(90 * turns, expand=True)) - crop_of(photo)).mean() < 0.3


def test_tilted_eyes_are_levelled():
    tilted = helpers.astronaut().rotate(-20, Image.Resampling.BICUBIC, center=(225, 115))
    (face,) = find_faces(Image.fromarray(crop_of(tilted).astype(np.uint8)))
    assert abs(np.degrees(Pose.of(face.landmarks).angle)) < 6


@pytest.mark.parametrize("turns", [0, 1])
def test_all_fifty_faces_of_a_group_are_found(turns):
    faces = find_faces(helpers.group(10, 5, 64).rotate(90 * turns, expand=True))
    assert len({tuple(face.landmarks[2] // 64) for face in faces}) == len(faces) == 50


def test_a_small_face_in_a_wide_scene():
    scene = helpers.faceless(1200)
    scene.paste(helpers.portrait(70), (900, 200))
    (face,) = find_faces(scene)
    assert np.abs(face.landmarks[2] - (935, 238)).max() < 5


def test_smaller_faces_beside_a_large_one():
    scene = ImageOps.expand(helpers.portrait(400), (0, 0, 400, 400))
    scene.paste(helpers.portrait(90), (600, 600))
    assert len(find_faces(scene)) == 2
    scene.paste(helpers.portrait(800))
    scene.paste(helpers.portrait(56), (700, 700))
    assert len(find_faces(scene, thorough=True)) == 2


def test_a_large_face_is_not_sought_again_in_larger_copies(monkeypatch):
    sizes, detect = set(), mtcnn.detect
    monkeypatch.setattr("synthface.faces._SURE", 1.1)  # As for a face under a hat or a mask.
    monkeypatch.setattr(
        mtcnn, "detect", lambda image, *rest: sizes.add(image.size) or detect(image, *rest)
    )
    assert len(find_faces(helpers.portrait(1024))) == 1
    assert sizes == {(256, 256)}


def test_a_face_that_fills_the_frame():
    assert len(find_faces(helpers.astronaut().crop((185, 80, 265, 165)))) == 1


@pytest.mark.parametrize("name", ["cat", "clock", "coffee", "coins", "moon", "page", "rocket"])
def test_pictures_without_a_face(name):
    assert find_faces(load_image(getattr(data, name)())) == []


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(1, 30), st.sampled_from([1, 2, 11, 12, 13, 25, 3000]), st.booleans())
def test_tiny_pictures_and_strips(short, long, tall):
    assert find_faces(Image.new("RGB", (short, long) if tall else (long, short), "tan")) == []


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.floats(-50, 150), st.floats(-50, 150), st.floats(-4, 4), st.floats(8, 400))
def test_a_crop_is_never_filled(x, y, angle, width):
    crop = cut_out(Image.new("RGB", (90, 70), "white"), np.array([x, y]), angle, width, (32, 16))
    assert np.asarray(crop).min() == 255


def test_strips_leave_no_seam(monkeypatch):
    whole = mtcnn._slide(data.astronaut()[:200, :300])
    monkeypatch.setattr(mtcnn, "_STRIP_PIXELS", 1)
    for expected, actual in zip(whole, mtcnn._slide(data.astronaut()[:200, :300]), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.skipif(not SAMPLE.is_dir(), reason="needs the sample of the corpus")
def test_every_sample_portrait_has_an_upright_face():
    with (SAMPLE / "manifest.csv").open() as manifest:
        for row in csv.DictReader(manifest):
            faces = find_faces(load_image(SAMPLE / row["path"]))
            assert faces and abs(Pose.of(faces[0].landmarks).angle) < 0.8, row["path"]
