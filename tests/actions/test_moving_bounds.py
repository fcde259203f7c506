import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

from sb3_hybrid import HybridActionSpace, HybridActionWrapper
from tests.actions.helpers import SIMPLE, env_having

SHOP = HybridActionSpace(Dict(count=Box(0, 9, (1,), np.int32), spend=Box(0, 100, (2,)), verb=Discrete(3)))


def decoded(slot, bounds):
    action = SHOP.decode(np.full(6, slot, np.float32), bounds)
    return [*action["count"].tolist(), *action["spend"].tolist()]


def test_a_slot_spans_the_current_range():
    bounds = {"spend": ([10, -5], [20, np.inf]), "count": (1.5, 4.5)}
    assert [decoded(slot, bounds) for slot in (-1, 0, 1, 7)] == [[2, 10, 0], [3, 15, 50], [4, 20, 100], [4, 20, 100]]
    assert decoded(0.3, {"spend[1]": (7, 7)}) == [6, 65, 7]
    flat = SHOP.encode({"count": [3], "spend": [12.5, 100], "verb": 0}, bounds)
    assert flat[:3].tolist() == [0, -0.5, 1]
    with pytest.raises(ValueError, match=r"21 is out of range for 'spend' on this step.*\[10, 20\]"):
        SHOP.encode({"count": [3], "spend": [21, 0], "verb": 0}, bounds)


def test_float32_rounding_never_passes_a_limit():
    for low, high in np.sort(np.random.default_rng(0).uniform(0, 100, (50, 2))):
        least, most = (decoded(slot, {"spend": (low, high)})[1] for slot in (-1, 1))
        assert low <= least < low + 1e-5 and high - 1e-5 < most <= high
    assert decoded(1, {"spend": (0.1, 0.1)})[1] == np.float32(0.1)


@pytest.mark.parametrize(
    ("bounds", "message"),
    [
        ({"spend": (5, [9, 3])}, r"\(5, 3\) leaves no value for 'spend\[1\]'"),
        ({"spend": (200, 300)}, r"\(200, 300\) leaves no value.*\[0, 100\]"),
        ({"count": (1.2, 1.8)}, r"\(1.2, 1.8\) leaves no value for 'count'"),
        ({"spend": (0, np.nan)}, "nan"),
        ({"spend": (0, [1, 2, 3])}, r"array of shape \(2,\)"),
        ({"spend": 5}, r"Give \(low, high\)"),
        ({"verb": (0, 1)}, "with a mask"),
        ({"spent": (0, 1)}, "Did you mean 'spend'"),
    ],
)
def test_impossible_bounds_give_the_path_and_the_values(bounds, message):
    with pytest.raises(ValueError, match=message):
        decoded(0, bounds)


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_cash_that_rounding_takes_below_zero_is_spent_and_a_real_debt_is_refused(dtype):
    space, flat = HybridActionSpace(Box(0, 100, (1,), dtype)), np.ones(1, np.float32)
    assert space.decode(flat, {"": (0, -1e-6)}) == 0
    with pytest.raises(ValueError, match="leaves no value"):
        space.decode(flat, {"": (0, -0.01)})


def test_the_last_observation_may_have_impossible_bounds():
    env = env_having(SIMPLE, action_bounds=lambda: {"1": (0, 0.5 - env.steps / 4)})
    wrapped = HybridActionWrapper(env)
    limits = [wrapped.reset()[0]["action_bounds"], *(wrapped.step(np.ones(4))[0]["action_bounds"] for _ in range(3))]
    assert np.array(limits)[:, 1, 0].tolist() == [0.5, 0.25, 0, 1]
    assert [action[1][0] for action in env.actions] == [0.5, 0.25, 0]
