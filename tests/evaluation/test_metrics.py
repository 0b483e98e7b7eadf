import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score

from tenor.data.labels import classes_of, convert, folding
from tenor.evaluation.bootstrap import intervals
from tenor.evaluation.metrics import Truth, f1, mean
from tenor.evaluation.result import assess
from tenor.scoring.calibration import Calibration, conformal_reach, neutral_band

MMSA_NAMES = {
    "mosi": {"Has0_acc_2": "has0_acc", "Has0_F1_score": "has0_f1", "Non0_acc_2": "non0_acc", "Non0_F1_score": "non0_f1",
             "Mult_acc_5": "acc_5", "Mult_acc_7": "acc_7", "MAE": "mae", "Corr": "corr"},
    "sims": {"Mult_acc_2": "sims_acc_2", "Mult_acc_3": "sims_acc_3", "Mult_acc_5": "sims_acc_5", "F1_score": "sims_f1",
             "MAE": "sims_mae", "Corr": "sims_corr"},
}  # fmt: skip


def measure(labels, guesses, limit=3):
    scores = convert(np.array(guesses, float), (-limit, limit))
    values = Truth(np.array(labels, float), (-limit, limit)).metrics(scores, classes_of(scores))
    return {name: value[0] for name, value in values.items()}


def test_every_case_of_mmsas_own_code(data):
    cases = [json.loads(line) for line in (data / "formats/mmsa_metrics.jsonl").read_text().splitlines()]
    assert len(cases) == 4
    for case in cases:
        ours = measure(case["label"], case["prediction"], 3 if case["convention"] == "mosi" else 1)
        for name, expected in case["expected"].items():
            assert ours[MMSA_NAMES[case["convention"]][name]] == pytest.approx(expected, abs=5.1e-5), (
                case["case"],
                name,
            )


def test_zero_is_negative_for_casp_positive_for_has0_and_left_out_of_non0():
    values = measure([0, 0, 1, -1], [0.5, 0.5, 1, 0.2])
    assert (values["acc"], values["has0_acc"], values["non0_acc"]) == (0.25, 0.75, 0.5)
    assert values["mae"] == pytest.approx(0.55)


def test_f1_is_weighted_by_the_true_classes():
    """With the arguments swapped, this constant predictor would score 81.91."""
    values = measure([-1] * 317 + [1] * 140, [-1] * 457)
    assert (values["acc"], values["f1"]) == pytest.approx((0.6937, 0.5682), abs=1e-4)
    assert np.isnan(values["corr"])


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2), st.integers(1, 3)), min_size=1, max_size=30))
def test_f1_agrees_with_scikit_learn(rows):
    truth, guess, weights = np.array(rows).T
    for average in ("macro", "weighted"):
        expected = f1_score(truth, guess, average=average, sample_weight=weights, zero_division=0)
        assert f1(truth, guess, weights[None], macro=average == "macro")[0] == pytest.approx(expected)


def test_the_constant_predictor_is_the_best_for_each_metric():
    constant = Truth(np.array([0, 0, 0, 1, 2, -1.0]), (-3, 3)).best_constant()
    assert (constant["acc"], constant["non0_acc"], constant["mae"]) == pytest.approx((4 / 6, 2 / 3, 4 / 6))


def test_a_word_label_is_a_range_and_not_the_end_of_the_scale():
    truth, scores = Truth(np.array([1, 1, 0, -1.0]), (-1, 1), True), np.array([1.2, -1, 0.3, 0])
    result = assess(truth, np.arange(4), scores, classes_of(scores), np.stack([scores - 0.6, scores + 0.6]))
    assert result.metrics["mae"] == pytest.approx(result.metrics["mae_3"] / 3)
    assert result.metrics["mae_3"] == pytest.approx((0 + 1.5 + 0 + 0.5) / 4)
    assert result.metrics["coverage"] == 3 / 4
    assert result.constant["mae_3"] == pytest.approx(1 / 4)  # at +0.5, only the negative label is missed


def test_the_fold_into_classes_is_spelled_out():
    assert folding(np.array([5, 1, 2, 4, np.nan]), (1, 5)) == "negative is 1, 2; neutral is no label; positive is 4, 5"
    assert "exactly 0 is neutral" in folding(np.linspace(-3, 3, 31), (-3, 3))
    assert folding(np.array([0, 1, 2.0]), (0, 2)) is None


def test_intervals_resample_whole_groups():
    values = np.repeat(np.random.default_rng(0).standard_normal(40), 25)

    def width(groups):
        low, high = intervals(lambda weights: {"mean": mean(values, weights)}, groups)["mean"]
        return high - low

    assert width(np.arange(1000) // 25) == pytest.approx(2 * 1.96 * values.std() / 40**0.5, rel=0.15)
    assert width(np.arange(1000)) == pytest.approx(2 * 1.96 * values.std() / 1000**0.5, rel=0.15)
    assert np.isnan(width(np.zeros(1000)))


def test_the_conformal_quantile_allows_for_the_sample_size():
    assert conformal_reach(np.arange(1.0, 10)) == 9
    assert conformal_reach(np.arange(1.0, 100)) == 90


def test_an_unseen_pattern_borrows_the_widest_of_its_parts():
    presence = np.array([[1, 0, 0], [1, 1, 0], [0, 0, 1]], bool)
    widths = Calibration({"a": 1.0, "b": 2.0}).half_widths(["a", "b", "c"], presence, np.full(3, 0.5))
    assert widths.tolist() == [0.5, 1.0, np.inf]


def test_the_neutral_band_is_the_narrowest_that_parts_the_classes():
    assert neutral_band(np.array([-1, -0.25, 0.55, 1]), np.array([-2, 0, 0, 2.0])) == (-0.3, 0.6)
