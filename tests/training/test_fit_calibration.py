import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from synthface.calibration import pooled_log_odds, sigmoid
from synthface.training.calibrate import fit_calibration, threshold_for


def gaussians(real, synthetic, gap=2.0):
    labels = torch.cat([torch.zeros(real), torch.ones(synthetic)])
    noise = torch.randn(len(labels), generator=torch.Generator().manual_seed(0))
    return noise + gap * labels, labels


def test_scaling_recovers_the_likelihood_ratio_whatever_the_class_sizes():
    logits, labels = gaussians(40_000, 4_000)
    assert fit_calibration({"joint": logits}, labels).scaling["joint"] == pytest.approx(
        (2, -2), abs=0.1
    )


def test_the_false_alarm_rate_holds_in_a_small_hard_part():
    logits, labels = gaussians(5_000, 5_000)
    hard = torch.arange(10_000) < 500
    logits = logits + 1.5 * hard
    fitted = fit_calibration({"joint": logits}, labels, 0.01, hard)
    verdicts = [fitted.verdict(fitted.log_odds(logit)) for logit in logits[hard].tolist()]
    assert 1 <= verdicts.count("synthetic") <= 5


def test_separable_classes_give_a_finite_fit_and_no_alarm_on_thin_odds():
    logits, labels = gaussians(20, 20, gap=50)
    fitted = fit_calibration({"joint": logits}, labels)
    assert 0.9 < sigmoid(fitted.log_odds(50)) < 0.99
    assert fitted.verdict(math.log(8)) == "uncertain"


def test_a_threshold_keeps_its_rate_on_new_samples():
    rng = np.random.default_rng(0)
    exceeded = [1 - threshold_for(rng.random(100), 0.05) for _ in range(2_000)]
    assert 0.04 < np.mean(exceeded) <= 0.0505


@settings(derandomize=True, max_examples=50)
@given(st.lists(st.floats(-1e4, 1e4), min_size=1, max_size=60))
def test_pooled_odds_lie_between_the_best_face_and_its_share(log_odds):
    pooled = pooled_log_odds(log_odds)
    assert max(log_odds) - math.log(len(log_odds)) - 1e-9 <= pooled <= max(log_odds) + 1e-9
    assert 0 <= sigmoid(pooled) <= 1
