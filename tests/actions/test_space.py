import copy
import json
import pickle
import tracemalloc

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Graph, MultiBinary, MultiDiscrete, OneOf, Sequence, Text, Tuple
from hypothesis import given
from hypothesis import strategies as st

from sb3_hybrid import HybridActionSpace
from tests.random_spaces import hybrid_spaces, seeded

UNIT = Box(0, 1, (1,))


def numbers(action):
    if isinstance(action, dict):
        action = [action[key] for key in sorted(action)]
    return np.concatenate([numbers(x) for x in action]) if isinstance(action, tuple | list) else np.ravel(action) * 1.0


@seeded(120)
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


@seeded(60)
@given(hybrid_spaces())
def test_routing_agrees_with_reading_the_rules_one_by_one(space):
    layout, rules = space.layout, space.layout.rules
    flat = np.random.default_rng(0).uniform(0.1, 1, (20, *space.shape)).astype(np.float32)
    flat *= np.random.default_rng(1).choice([-1, 1], flat.shape)
    compact = layout.compact(flat)
    kept = layout.expand(compact)

    def holds(rule, taken):
        return all(taken[choice] in options and holds(rules.of_choice[choice], taken) for choice, options in rule)

    for row, taken in enumerate(compact.choices):
        active = np.array([holds(rule, taken) for rule in rules.of_parameter], bool) & (layout.low < layout.high)
        np.testing.assert_array_equal(kept[row, layout.parameter_slot], flat[row, layout.parameter_slot] * active)
        expected = [holds(rule, taken) for rule in rules.of_choice] or [True]
        assert layout.routing.active_choices(compact.choices)[row].tolist() == expected
    np.testing.assert_array_equal(layout.choices(kept), compact.choices)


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


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_both_ends_are_reached_exactly(dtype):
    box = Box(np.array([-0.05, 0.1, 3], dtype), np.array([0.07, 433.3, 3], dtype), dtype=dtype)
    space = HybridActionSpace(box)
    assert (space.decode(-np.ones(3, np.float32)) == box.low).all()
    assert (space.decode(np.ones(3, np.float32)) == box.high).all()


def test_integers_get_equal_shares():
    space = HybridActionSpace(Box(0, 5, (1,), np.int8))
    values = np.ravel(space.decode_batch(np.linspace(-1, 1, 600, dtype=np.float32)[:, None]))
    assert values.dtype == np.int8
    assert np.bincount(values).tolist() == [100] * 6


def test_spaces_compare_by_structure():
    native = Tuple((Discrete(2), Tuple((UNIT, UNIT))))
    space = HybridActionSpace(native, "by_position")
    assert space == HybridActionSpace(native, {"1.0": {"0": 0}, "1.1": {"0": [1]}}) == copy.deepcopy(space)
    assert space != HybridActionSpace(native, {})
    assert space != HybridActionSpace(native, "by_position", bounds={"1.0": (0, 0.5)})
    assert space != HybridActionSpace(Tuple((Discrete(3), UNIT)))
    assert space != Box(-1, 1, (4,)) and Box(-1, 1, (4,)) != space
    assert HybridActionSpace(Dict(a=UNIT, b=Discrete(3))) == HybridActionSpace(Dict(b=Discrete(3), a=UNIT))


@pytest.mark.parametrize(
    ("native", "rules"),
    [
        (Tuple((Discrete(2, start=5), UNIT, UNIT)), {"1": {"0": [5]}, "2": {"0": [6]}}),
        (Tuple((Tuple((UNIT, Discrete(3))), Discrete(2))), {"0.0": {"1": [0]}, "0.1": {"1": [1]}}),
        (Dict(verb=Discrete(2), x=Box(0, 1, (2, 2))), {f"x[{i}]": {"verb": [i // 2]} for i in range(4)}),
        (Dict(arm=Tuple((Discrete(2), Box(0, 1, (2,))))), {"arm.1[0]": {"arm.0": [0]}, "arm.1[1]": {"arm.0": [1]}}),
        (OneOf((UNIT, UNIT)), {"0": {"": [0]}, "1": {"": [1]}}),
    ],
)
def test_by_position(native, rules):
    assert HybridActionSpace(native, "by_position").layout.description["active_when"] == rules


def test_ownership_is_never_guessed():
    with pytest.warns(UserWarning, match='active_when="by_position"') as caught:
        space = HybridActionSpace(Tuple((Discrete(2), Box(0, 1, (2,)))))
    assert len(caught) == 1
    assert space.layout.description["active_when"] == {}


def test_bounds():
    native = Dict(half=Box(0, np.inf, (1,)), huge=Box(-3.4e38, 3.4e38, (2,)), fine=Box(-9, 9, (2,)))
    filled = HybridActionSpace(native, bounds=[-2, "1e1"]).native_space
    assert filled == Dict(half=Box(0, 10, (1,)), huge=Box(-2, 10, (2,)), fine=native["fine"])
    narrowed = HybridActionSpace(native, bounds={"half": (1, 2), "huge": (3, 4), "fine[1]": (0, 1)}).native_space
    assert (narrowed["fine"].low.tolist(), narrowed["fine"].high.tolist()) == ([-9, 0], [9, 1])
    assert HybridActionSpace(Box(-np.inf, np.inf, (1,), np.int32), bounds=(-1.5, 2.5)).native_space == Box(
        -1, 2, (1,), np.int32
    )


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


def test_heads_stay_in_proportion_to_slots():
    native = Tuple((Discrete(2000), Box(0, 1, (2000,))))
    routing = HybridActionSpace(native, "by_position").layout.routing
    assert (routing.n_heads, routing.n_columns) == (2000, 1)
    with pytest.warns(UserWarning, match="too many to learn a value for every pair"):
        assert HybridActionSpace(native, {}).layout.routing.n_heads == 2000


def test_printing():
    space = HybridActionSpace(Dict(verb=Discrete(3), power=Box(0, 50, (2,))), {"power": {"verb": [1, 2]}})
    assert str(space).splitlines() == [
        "HybridActionSpace(5 slots)",
        "  path   kind          range    active when",
        "  power  float32 (2,)  [0, 50]  verb in [1, 2]",
        "  verb   choice        0..2     always",
    ]
    assert len(str(HybridActionSpace(Tuple([Discrete(2)] * 500))).splitlines()) == 42


def test_by_position_refuses_numbered_keys_that_sort_out_of_order():
    def numbered(n, key):
        return Dict({"a": Discrete(n)} | {key.format(i): UNIT for i in range(n)})

    with pytest.raises(ValueError, match="sort in another"):
        HybridActionSpace(numbered(11, "p{}"), "by_position")
    assert HybridActionSpace(numbered(11, "p{:02}"), "by_position").layout.description["active_when"]["p10"] == {
        "a": [10]
    }
