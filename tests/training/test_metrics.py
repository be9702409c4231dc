import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.stats import binomtest, norm
from sklearn.metrics import roc_auc_score, roc_curve

from synthface.training import metrics

# Few distinct scores, so that most are tied.
tied = st.lists(st.integers(0, 6), min_size=1, max_size=30)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(tied, tied, st.sampled_from([0, 0.01, 0.1, 0.5, 1]))
def test_metrics_match_scikit_learn_under_ties(real, synthetic, allowed):
    labels, scores = [0] * len(real) + [1] * len(synthetic), real + synthetic
    false_alarms, detections, _ = roc_curve(labels, scores, drop_intermediate=False)
    np.testing.assert_allclose(metrics.roc(labels, scores), [false_alarms, detections])
    assert metrics.auc(labels, scores) == pytest.approx(roc_auc_score(labels, scores))
    best = detections[false_alarms <= allowed].max()
    assert metrics.detection_rate(labels, scores, allowed) == pytest.approx(best)

    def along(rates, place):
        return np.interp(place, range(len(rates)), rates)

    place = brentq(lambda t: along(false_alarms, t) + along(detections, t) - 1, 0, len(scores))
    assert metrics.d_eer(labels, scores) == pytest.approx(along(false_alarms, place), abs=1e-9)


@pytest.mark.parametrize(
    ("scores", "area", "equal_error"),
    [([0, 1, 2, 3], 1, 0), ([3, 2, 1, 0], 0, 1), ([1] * 4, 0.5, 0.5), ([0, 1, 1, 2], 0.875, 0.25)],
)
def test_known_values(scores, area, equal_error):
    assert metrics.auc([0, 0, 1, 1], scores) == area
    assert metrics.d_eer([0, 0, 1, 1], scores) == equal_error


@pytest.mark.parametrize(
    ("labels", "scores", "cause"),
    [([1, 1], [0, 1], "both"), ([0, 1], [0, np.nan], "NaN"), ([0, 1], [0], "one score a label")],
)
def test_unusable_scores_are_refused(labels, scores, cause):
    with pytest.raises(ValueError, match=cause):
        metrics.auc(labels, scores)


@pytest.mark.parametrize(("count", "total"), [(0, 10), (3, 10), (10, 10), (7, 5000)])
def test_wilson_matches_scipy(count, total):
    rate = metrics.wilson(count, total)
    expected = binomtest(count, total).proportion_ci(method="wilson")
    assert (rate.low, rate.high) == pytest.approx(tuple(expected), abs=1e-7)


def test_the_interval_covers_the_true_auc_about_95_times_in_100():
    rng, labels = np.random.default_rng(0), np.arange(120) % 2
    areas = [
        metrics.summarise(labels, labels + rng.normal(size=120), resamples=100).auc
        for _ in range(80)
    ]
    assert 0.85 <= np.mean([a.low <= norm.cdf(2**-0.5) <= a.high for a in areas]) < 1


def test_copies_within_a_group_do_not_narrow_the_interval():
    labels = np.arange(60) % 2
    scores = labels + np.random.default_rng(0).normal(size=60)
    once = metrics.summarise(labels, scores, resamples=100).auc
    groups = np.arange(60).repeat(9)
    copied = metrics.summarise(labels[groups], scores[groups], groups, resamples=100).auc
    assert (copied.low, copied.high) == pytest.approx((once.low, once.high))


def test_a_false_alarm_rate_needs_enough_real_pictures():
    labels = np.arange(200) % 2
    summary = metrics.summarise(labels, labels, resamples=10)
    assert summary.detected_at_1_percent.value == 1
    assert summary.detected_at_0_1_percent is None
    assert metrics.summarise(labels[1:], labels[1:], resamples=10).detected_at_1_percent is None


def test_pairing_shows_a_gain_that_separate_intervals_hide():
    labels = np.arange(300) % 2
    baseline = labels + np.random.default_rng(0).normal(size=300)
    better = baseline + 0.05 * labels
    gain = metrics.auc_difference(labels, better, baseline, resamples=200)
    assert gain.value == pytest.approx(metrics.auc(labels, better) - metrics.auc(labels, baseline))
    assert gain.low > 0
    assert metrics.auc(labels, better) < metrics.summarise(labels, baseline, resamples=200).auc.high
