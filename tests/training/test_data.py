from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from toy_store import TOY, toy_record, toy_store

from synthface.training.data import Selection, plan_epoch, select_for, share_of
from synthface.training.manifest import DataError
from synthface.training.pairs import add_pairs, self_blend


def selection(*strata):
    """Each stratum is (label, count)."""
    stratum = np.repeat(np.arange(len(strata)), [count for _, count in strata])
    labels = np.array([label for label, _ in strata])[stratum]
    return Selection(np.arange(len(stratum)), labels, stratum, np.full(len(stratum), -1))


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.integers(1, 40), st.integers(1, 40), st.integers(0, 5))
def test_cut_classes_are_equal_and_each_face_comes_once(real, synthetic, epoch):
    faces = selection((0, real), (1, synthetic))
    rows, labels, _ = plan_epoch(faces, TOY, epoch).T
    assert len(set(rows)) == len(rows) == 2 * min(real, synthetic) == 2 * labels.sum()
    assert set(rows) == set(plan_epoch(faces, TOY, epoch + 1)[:, 0])
    assert (faces.synthetic[rows] == labels).all()


def test_a_source_counts_by_the_root_of_its_size():
    faces = selection((0, 900), (0, 100), (1, 10))
    rows = plan_epoch(faces, replace(TOY, balance="sources", epoch_size=20_000), 0)[:, 0]
    assert np.bincount(faces.stratum[rows]) / len(rows) == pytest.approx(
        [3 / 8, 1 / 8, 1 / 2], abs=0.01
    )


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.integers(1, 32), st.integers(1, 8))
def test_every_process_gets_both_classes_and_every_face_comes_once(pairs, world):
    recipe = replace(TOY, balance="sources", epoch_size=2 * pairs)
    batch = plan_epoch(selection((0, 50), (1, 50)), recipe, 0)
    shares = [share_of(batch, rank, world) for rank in range(world)]
    assert np.array_equal(np.concatenate(shares[: len(batch)]), batch)
    for share in shares:
        assert len(share) and abs(2 * share[:, 1].sum() - len(share)) <= 1


def test_test_faces_and_held_out_sources_are_never_trained_on(tmp_path):
    extra = [
        toy_record(100, False, "test"),
        toy_record(101, False, "train", "phone"),
        toy_record(102, False, "test", "phone"),
        toy_record(103, True, "train", "junk"),
    ]
    store = toy_store(tmp_path, 2, 2, extra)
    parts = select_for(store, replace(TOY, hold_out=("phone",), exclude=("junk",)))
    assert [[store.record(int(row)).name for row in part.rows] for part in parts] == [
        ["studio/0", "studio/1"], ["studio/2", "studio/3"], ["phone/101"],
    ]  # fmt: skip
    for name in "phoen", "grid":  # A typing error, and a generator.
        with pytest.raises(DataError, match=f"no picture has source '{name}'"):
            select_for(store, replace(TOY, hold_out=(name,)))


def test_made_fakes_are_cached_paired_and_used_only_when_asked_for(tmp_path):
    store = toy_store(tmp_path, 6, 2)
    recipe = replace(TOY, pairs="self-blend", pairs_per_source=2, balance="sources", epoch_size=400)
    for _ in range(2):
        add_pairs(store, recipe, partial(map, self_blend))
    training, validation, _ = select_for(store, recipe)
    assert (len(training), len(validation), len(select_for(store, TOY)[0])) == (8, 2, 6)

    pairs = plan_epoch(training, recipe, 0).reshape(-1, 2, 3)
    assert (pairs[:, 0, 2] == pairs[:, 1, 2]).all()
    names = [[store.record(int(row)).name for row in pair[:, 0]] for pair in pairs]
    together = [fake == f"{real}#self-blend" for real, fake in names if "#" in fake]
    assert 0.75 < np.mean(together) < 1


def test_a_resampled_fake_comes_with_its_twin_which_is_no_source_of_its_own(tmp_path):
    store = toy_store(tmp_path, 6, 2)
    recipe = replace(TOY, pairs="sd-vae", balance="sources", epoch_size=400)

    def forge(real):
        forgery = self_blend(real)
        return forgery._replace(twin=forgery.fake.convert("L").convert("RGB"))

    for _ in range(2):
        add_pairs(store, recipe, partial(map, forge))
    training = select_for(store, recipe)[0]
    assert (len(training), len(select_for(store, TOY)[0])) == (12, 6)
    assert len(set(training.stratum[training.synthetic == 0])) == 1
    made = training[training.partner >= 0]
    made = made[made.synthetic == 1]
    assert len(made) == 3
    for fake, twin in zip(made.rows.tolist(), made.partner.tolist(), strict=True):
        assert store.record(twin).name == f"{store.record(fake).name}#real"
