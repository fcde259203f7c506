import pytest

from sb3_hybrid import Episode, EpisodeStats
from sb3_hybrid.zoo.tuning.objective import Objective


def values(episodes, text=None, **config):
    return [Objective(text, config).value(EpisodeStats([episode])) for episode in episodes]


@pytest.mark.parametrize("unit", [1e-4, 1, 1e9])
def test_success_comes_first_and_return_breaks_ties(unit):
    found = values(Episode(total * unit, 1, flag) for flag in (False, True) for total in (-3283, -2907, 5))
    assert found == sorted(set(found)) == pytest.approx([0, 0, 0, 1, 1, 1], abs=1e-6)


def test_trials_without_a_flag_rank_by_return_below_all_others():
    found = values([Episode(-5, 1), Episode(900, 1), Episode(-1e9, 1, False)])
    assert found == sorted(set(found))


@pytest.mark.parametrize(("text", "expected"), [("return", 7), ("energy", -3), ("min:energy", -3), ("max:energy", 3)])
def test_other_objectives(text, expected):
    assert values([Episode(7, 1, True, metrics={"energy": 3})], text) == [expected]


def test_trials_over_a_limit_rank_last_by_their_excess():
    episodes = [Episode(total, 1, metrics={"missed": missed}) for total, missed in [(9, 6), (8, 5), (-1e6, 4), (1, 0)]]
    found = values(episodes, "return", cost_limits={"missed": 4})
    assert found == sorted(set(found)) and found[2:] == [-1e6, 1]
