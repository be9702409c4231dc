import numpy as np
import pytest
from helpers import encoded, faceless, portrait
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageChops, ImageDraw

from synthface import mask_crop, mask_patch, wear_mask
from synthface.faces import Pose, find_faces
from synthface.mask_drawing import STYLES
from synthface.preprocessing import Preprocessing

GREEN = (0, 255, 0)
quick = settings(max_examples=60, deadline=None, derandomize=True)


@st.composite
def faces(draw, margin):
    """Landmarks of a tilted and turned head in a 160 px picture, with its eyes inside it."""
    eyes = np.array([draw(st.floats(margin, 160 - margin)) for _ in "xy"])
    pose = Pose(eyes, draw(st.floats(24, 36)), draw(st.floats(-3.1, 3.1)))
    turn = draw(st.floats(-0.7, 0.7))
    half = np.sqrt(1 - turn**2) / 2
    points = [(-half, 0), (half, 0), (0.45 * turn, 0.6)]
    points += [(0.15 * turn + side * 0.8 * half, 1.1) for side in (-1, 1)]
    return np.array([pose.point(*point) for point in points])


def green():
    return Image.new("RGB", (160, 160), GREEN)


def at(picture, point):
    return picture.getpixel(tuple(int(value) for value in point))


@quick
@given(faces(margin=1), st.integers(0, 999))
def test_the_crop_leaves_out_the_mask_even_at_the_border(landmarks, seed):
    masked = wear_mask(green(), landmarks, seed=seed)
    view = Preprocessing(64, "mask_crop", 2.2)
    assert view.crop(masked, landmarks).size == (64, 32)
    for crop in mask_crop(masked, landmarks), view.crop(masked, landmarks):
        # Resampling may blend in a trace of a strap.
        assert (np.abs(np.asarray(crop, int) - GREEN).max(2) > 60).mean() < 0.005


@quick
@given(faces(margin=22))
def test_the_crop_keeps_both_eyes_level_and_in_order(landmarks):
    picture = green()
    for eye, colour in zip(landmarks, ("red", "blue"), strict=False):
        ImageDraw.Draw(picture).circle(tuple(eye), 3, colour)
    crop = np.asarray(mask_crop(picture, landmarks))
    left, right = (np.argwhere(crop[..., channel] > 128) for channel in (0, 2))
    assert min(len(left), len(right)) > 15
    assert left[:, 1].mean() < right[:, 1].mean()
    assert abs(left[:, 0].mean() - right[:, 0].mean()) < 3


@quick
@given(faces(margin=50), st.integers(0, 999))
def test_mask_and_patch_cover_nose_and_mouth_but_not_the_eyes(landmarks, seed):
    picture = green()
    patched, masked = mask_patch(picture, landmarks), wear_mask(picture, landmarks, seed=seed)
    assert [at(patched, point) for point in landmarks] == [GREEN] * 2 + [(0, 0, 0)] * 3
    assert [at(masked, point) == GREEN for point in landmarks] == [True] * 2 + [False] * 3
    assert picture == green()


def test_masks_follow_the_seed_and_the_style():
    picture = portrait()
    landmarks = find_faces(picture)[0].landmarks
    drawn = {
        wear_mask(picture, landmarks, seed=seed, style=style).tobytes()
        for style in STYLES
        for seed in (0, 1, 1)
    }
    assert len(drawn) == 6
    assert wear_mask(encoded(picture)).tobytes() in drawn
    with pytest.raises(ValueError, match="surgical, respirator, cloth"):
        wear_mask(picture, style="paper")


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("tilt", [0, 20])
def test_a_masked_face_is_found_and_cropped_above_its_mask(style, tilt):
    bare = portrait().rotate(tilt)
    masked = wear_mask(bare, style=style)
    landmarks = find_faces(masked)[0].landmarks
    drawn = mask_crop(ImageChops.difference(masked, bare), landmarks)
    assert (np.asarray(drawn).max(2) > 30).mean() < 0.01
    assert mask_crop(masked) == mask_crop(masked, landmarks)


def test_a_large_face_gets_the_same_mask_as_a_small_one():
    small = portrait()
    landmarks = find_faces(small)[0].landmarks
    large = wear_mask(small.resize((1280, 1280)), landmarks * 8, style="surgical").reduce(8)
    expected = wear_mask(small, landmarks, style="surgical")
    assert np.asarray(ImageChops.difference(large, expected)).mean() < 3


def test_the_patch_view_is_the_face_view_of_the_patched_picture():
    picture = portrait()
    landmarks = find_faces(picture)[0].landmarks
    expected = Preprocessing(64).crop(mask_patch(picture), landmarks)
    assert Preprocessing(64, "mask_patch").crop(picture, landmarks) == expected


@pytest.mark.parametrize("function", [mask_crop, mask_patch, wear_mask])
def test_no_face_and_bad_landmarks_are_explained(function):
    with pytest.raises(ValueError, match="no face"):
        function(faceless())
    with pytest.raises(ValueError, match="five finite"):
        function(faceless(), landmarks=[(1, 2)])
    with pytest.raises(ValueError, match="outside the 64x64 picture"):
        function(faceless(), landmarks=np.arange(10).reshape(5, 2) + 500)


@pytest.mark.parametrize("function", [mask_crop, mask_patch, wear_mask])
def test_a_face_cut_off_above_the_eyes_is_still_handled(function):
    landmarks = [[50, -3], [90, -3], [70, 20], [53, 40], [87, 40]]
    assert np.ptp(function(portrait(), landmarks)) > 0
