import copy
import json
import pickle
import tracemalloc

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Graph, MultiBinary, MultiDiscrete, Sequence, Text, Tuple
from hypothesis import given
from hypothesis import strategies as st

from sb3_hybrid import HybridActionSpace
from tests.actions.helpers import UNIT
from tests.random_spaces import hybrid_spaces, seeded


def numbers(action):
    if isinstance(action, dict):
        action = [action[key] for key in sorted(action)]
    return np.concatenate([numbers(x) for x in action]) if isinstance(action, tuple | list) else np.ravel(action) * 1.0


@seeded(80)
@given(hybrid_spaces(), st.integers(0, 1000))
def test_any_vector_decodes_and_any_action_round_trips(space, seed):
    native = space.native_space
    flats = np.random.default_rng(seed).normal(size=(6, *space.shape)).astype(np.float32)
    flats[0], flats[1], flats[2] = 1, -np.inf, 0
    for flat, action in zip(flats, space.decode_batch(flats), strict=True):
        assert native.contains(action)
        np.testing.assert_array_equal(numbers(action), numbers(space.decode(flat)))
    native.seed(seed)
    action = native.sample()
    assert space.contains(space.encode(action))
    np.testing.assert_allclose(numbers(space.decode(space.encode(action))), numbers(action), atol=1e-4)
    assert pickle.loads(pickle.dumps(space)) == space
    json.dumps(space.layout.description, allow_nan=False)


def test_the_encoding_by_hand():
    native = Dict(z=Discrete(3, start=-1), a=MultiBinary(2), m=Box(10, 20, (2,), np.float64), n=MultiDiscrete([2, 3]))
    space = HybridActionSpace(native)
    action = space.decode(np.array([0.2, -0.2, -0.5, 7, 0, 1, 0.1, 0, 0.3, 0.9, 0.1, 0.2], np.float32))
    assert {key: value.tolist() for key, value in action.items()} == {
        "a": [1, 0],
        "m": [12.5, 20],
        "n": [1, 2],
        "z": -1,
    }
    assert [action[key].dtype for key in "amnz"] == [np.int8, np.float64, np.int64, np.int64]
    assert space.encode(action).tolist() == [1, -1, -0.5, 1, -1, 1, -1, -1, 1, 1, -1, -1]


def test_spaces_compare_by_structure():
    native = Tuple((Discrete(2), Tuple((UNIT, UNIT))))
    space = HybridActionSpace(native, "by_position")
    assert space == HybridActionSpace(native, {"1.0": {"0": 0}, "1.1": {"0": [1]}}) == copy.deepcopy(space)
    assert space != HybridActionSpace(native, {})
    assert space != HybridActionSpace(native, "by_position", bounds={"1.0": (0, 0.5)})
    assert space != HybridActionSpace(Tuple((Discrete(3), UNIT)))
    assert space != Box(-1, 1, (4,)) and Box(-1, 1, (4,)) != space
    assert HybridActionSpace(Dict(a=UNIT, b=Discrete(3))) == HybridActionSpace(Dict(b=Discrete(3), a=UNIT))


def nested(depth):
    return Tuple([nested(depth - 1)]) if depth else UNIT


VERB = Dict(verb=Discrete(3), side=Discrete(2), power=UNIT, keys=MultiBinary(2))


@pytest.mark.parametrize(
    ("native", "options", "message"),
    [
        (Dict(arm=Tuple((UNIT, Text(4)))), {}, "'arm.1' is a Text"),
        (Tuple((Sequence(UNIT),)), {}, "'0' is a Sequence"),
        (Tuple((Graph(UNIT, None),)), {}, "'0' is a Graph"),
        (Tuple(()), {}, "empty"),
        (nested(40), {}, "deeper than 32"),
        (Dict({"a.b": UNIT, "a": Dict(b=UNIT)}), {}, "have the path 'a.b'"),
        (Dict(continuous=Box(-3.4e38, 3.4e38, (3,))), {}, "'continuous'.*bounds="),
        (VERB, {"bounds": {"power": (0, 2)}}, "only narrow"),
        (VERB, {"bounds": {"verb": (0, 1)}}, "no numeric Box"),
        (VERB, {"bounds": (1, 0)}, "low <= high"),
        (Box(5, np.inf, (1,)), {"bounds": (0, 1)}, "leave no value"),
        (VERB, {"active_when": {"powr": {"verb": [1]}}}, "Did you mean 'power'"),
        (VERB, {"active_when": {"power": {"vreb": [1]}}}, "Did you mean 'verb'"),
        (VERB, {"active_when": {1.0: {"verb": [1]}}}, "Quote it"),
        (VERB, {"active_when": {"power[1]": {"verb": [1]}}}, "out of range"),
        (VERB, {"active_when": {"power": {"verb": [3]}}}, "3 is not an option of 'verb'.*0 to 2"),
        (VERB, {"active_when": {"power": {"verb": []}}}, "not an option"),
        (VERB, {"active_when": {"power": [1]}}, "Name the choice"),
        (VERB, {"active_when": {"verb": {"power": [1]}}}, "not a choice"),
        (VERB, {"active_when": {"power": {"keys": [1]}}}, r"keys\[0\]"),
        (VERB, {"active_when": {"verb": {"side": [1]}, "side": {"verb": [1]}}}, "cycle.*'side'"),
        (VERB, {"active_when": {"side": {"verb": [1]}, "power": {"side": 0, "verb": 2}}}, "never be active"),
        (VERB, {"active_when": "positional"}, '"by_position"'),
        (Tuple((Discrete(4), UNIT, UNIT, UNIT)), {"active_when": "by_position"}, "4 options and faces 3 blocks"),
        (Tuple((Discrete(2), Discrete(2), UNIT)), {"active_when": "by_position"}, "fits both"),
        (Dict(verb=Discrete(2), run=UNIT, hop=UNIT), {"active_when": "by_position"}, "sort in another"),
    ],
)
def test_bad_spaces_and_options_are_explained(native, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        HybridActionSpace(native, **options)


def test_bad_actions_are_explained():
    space = HybridActionSpace(Dict(verb=Discrete(2), power=UNIT))
    with pytest.raises(ValueError, match="NaN for 'verb'"):
        space.decode(np.array([9, 0, np.nan]))
    with pytest.raises(ValueError, match=r"shape \(3,\)"):
        space.decode(np.zeros(2))
    for action, message in [
        ({"verb": 2, "power": [0]}, "out of range for 'verb'"),
        ({"verb": 0, "power": [2]}, "out of range for 'power'"),
        ({"verb": 0, "power": [np.nan]}, "NaN for 'power'"),
        ({"verb": 0}, "dict with the keys"),
    ]:
        with pytest.raises(ValueError, match=message):
            space.encode(action)


def test_a_huge_choice_is_refused_without_allocating():
    tracemalloc.start()
    with pytest.raises(ValueError, match="limit of 1,000,000 slots at '0'"):
        HybridActionSpace(Tuple((Discrete(10**9), UNIT)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6


def test_a_value_far_outside_a_tiny_range_is_refused():
    space = HybridActionSpace(Box(0, 1e-9, (1,)))
    assert space.decode(space.encode([1e-9])) == pytest.approx(1e-9, rel=1e-6, abs=0)
    with pytest.raises(ValueError, match="out of range"):
        space.encode([9e-9])
