import numpy as np
import pytest
from scipy import stats

from tenor.evaluation.bootstrap import resampled
from tenor.evaluation.metrics import mean
from tenor.evaluation.significance import holm, p_value


def p_of(differences, groups):
    """From (runs, samples) differences."""
    resamples = resampled(lambda weights: {"": mean(differences.mean(0), weights)}, groups)[""]
    return p_value(differences.mean(), resamples, len(set(groups)), [differences.mean(1)])


def test_holm_by_hand():
    np.testing.assert_allclose(holm(np.array([0.04, np.nan, 0.01, 0.03, 0.9])), [0.09, np.nan, 0.04, 0.09, 0.9])


def test_one_run_gives_the_paired_t_test():
    differences = np.random.default_rng(0).normal(0.3, 1, (1, 40))
    assert p_of(differences, np.arange(40)) == pytest.approx(stats.ttest_1samp(differences[0], 0).pvalue, rel=0.2)


def test_without_noise_among_samples_it_is_welchs_test_of_the_runs():
    ours, theirs = np.array([0.80, 0.83, 0.81]), np.array([0.78, 0.74, 0.77, 0.79])
    expected = stats.ttest_ind(ours, theirs, equal_var=False).pvalue
    assert p_value(ours.mean() - theirs.mean(), np.zeros(9), 30, [ours, theirs]) == pytest.approx(expected)


def test_lucky_seeds_and_lucky_videos_seldom_pass_for_a_difference():
    random, groups = np.random.default_rng(0), np.arange(60) // 3

    def no_real_difference():
        return random.normal(0, 0.4, (5, 1)) + random.normal(0, 1, 20)[groups] + random.normal(0, 1, (5, 60))

    assert np.mean([p_of(no_real_difference(), groups) < 0.05 for _ in range(200)]) < 0.08


def test_equal_predictions_differ_by_nothing_and_one_group_says_nothing():
    assert p_of(np.zeros((3, 9)), np.arange(9)) == 1
    assert np.isnan(p_of(np.ones((3, 9)), np.zeros(9)))
