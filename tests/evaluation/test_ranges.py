import numpy as np
import pytest

from sb3_hybrid.evaluation.episodes.ranges import RangeWatch

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("scale", [1e-12, 1, 1e9])
def test_far_is_half_the_width_in_any_units(scale):
    watch = RangeWatch({"state": (scale * np.array([0, 100]), scale * np.array([1, 120]))})
    watch.check({"state": scale * np.array([[0, 129], [1.4, 91]]), "other": np.array([1e30])})
    with pytest.warns(UserWarning, match=r"state\[1\] is .* and was between"):
        watch.check({"state": scale * np.array([[0, 110], [0, 131]])})
    watch.check({"state": scale * np.array([1e3, 1e3])})


def test_nested_observations_are_found_by_their_joined_keys():
    with pytest.warns(UserWarning, match="1/charge is 40"):
        RangeWatch({"1/charge": ([0], [20])}).check((np.zeros((1, 3)), {"charge": np.array([[40]])}))


def test_a_constant_may_not_move_far():
    watch = RangeWatch({"observation": ([20], [20])})
    watch.check(np.array([20.5]))
    with pytest.warns(UserWarning, match="observation is 40, and was between 20 and 20"):
        watch.check(np.array([40]))


@pytest.mark.parametrize("known", [None, {"observation": ([np.inf], [-np.inf])}, {"observation": ([0, 0], [1, 1])}])
def test_what_is_not_known_never_warns(known):
    assert RangeWatch(known).check(np.array([[1e9]])) is None
