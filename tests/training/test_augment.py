import helpers
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from toy_store import LANDMARKS

from synthface.preprocessing import VIEWS, Preprocessing
from synthface.training.augment import AUGMENTATIONS, rescaled

PORTRAIT = helpers.portrait()


@settings(derandomize=True, max_examples=120, deadline=None)
@given(
    st.sampled_from(list(AUGMENTATIONS)),
    st.sampled_from(VIEWS),
    st.floats(0.1, 2),
    st.integers(0, 2**62),
)
def test_the_seed_fixes_a_crop_of_the_usual_shape(name, view, scale, seed):
    image, landmarks = rescaled(PORTRAIT, LANDMARKS, scale)
    before, how = image.tobytes(), Preprocessing(64, view)
    first, second = (
        AUGMENTATIONS[name](image, landmarks, how, np.random.default_rng(seed)) for _ in "ab"
    )
    assert (first.mode, first.size) == ("RGB", how.crop(image, landmarks).size)
    assert first.tobytes() == second.tobytes()
    assert image.tobytes() == before


@pytest.mark.parametrize(
    ("name", "least"), [("flip", 2), ("blur_jpeg", 10), ("web", 20), ("masked", 20)]
)
def test_seeds_give_different_crops(name, least):
    crops = (
        AUGMENTATIONS[name](PORTRAIT, LANDMARKS, Preprocessing(64), np.random.default_rng(seed))
        for seed in range(20)
    )
    assert len({crop.tobytes() for crop in crops}) >= least
