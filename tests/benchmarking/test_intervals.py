import numpy as np
import pytest
from scipy import stats

from sb3_hybrid.benchmarking.intervals import Sample, estimate


def sample(values):
    return Sample(values.mean(), values.std(), len(values))


def test_seeds_that_differ_give_students_interval():
    means = [1.0, 4, 2, 9]
    expected = stats.ttest_1samp(means, 0).confidence_interval()
    assert estimate([Sample(mean, 0.1, 100) for mean in means]) == pytest.approx((4, *expected))


def test_seeds_that_agree_by_luck_keep_the_noise_of_their_episodes():
    values = np.random.default_rng(0).normal(size=50)
    expected = stats.ttest_1samp(np.tile(values, 2), 0).confidence_interval()
    assert estimate([sample(values)] * 2)[1:] == pytest.approx(tuple(expected))
    wilson = stats.binomtest(68, 200).proportion_ci(method="wilson")
    assert estimate([Sample(0.34, 0, 100)] * 2, is_rate=True)[1:] == pytest.approx(tuple(wilson))


def test_a_rule_has_no_noise_of_training():
    values = np.random.default_rng(0).normal(size=(2, 50)) + np.array([[0], [1]])
    expected = stats.ttest_1samp(values.ravel(), 0).confidence_interval()
    assert estimate(list(map(sample, values)), trained=False)[1:] == pytest.approx(tuple(expected))


@pytest.mark.parametrize(("n_seeds", "seed_noise"), [(2, 0), (2, 1), (5, 0.1), (5, 1)])
def test_it_covers_the_truth(n_seeds, seed_noise):
    generator, covered = np.random.default_rng(0), 0
    for _ in range(500):
        values = generator.normal(size=(n_seeds, 40)) + seed_noise * generator.normal(size=(n_seeds, 1))
        _, low, high = estimate(list(map(sample, values)))
        covered += low <= 0 <= high
    assert covered / 500 >= 0.93
