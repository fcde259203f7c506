import doctest
import json
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, Tuple
from hypothesis import given

import sb3_hybrid.actions.layout.layout
from sb3_hybrid import HybridActionSpace
from sb3_hybrid.actions.layout.layout import Layout
from tests.random_spaces import TANGLED, hybrid_spaces, seeded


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


def test_heads_stay_in_proportion_to_slots():
    native = Tuple((Discrete(2000), Box(0, 1, (2000,))))
    routing = HybridActionSpace(native, "by_position").layout.routing
    assert (routing.n_heads, routing.n_columns) == (2000, 1)
    with pytest.warns(UserWarning, match="too many to learn a value for every pair"):
        assert HybridActionSpace(native, {}).layout.routing.n_heads == 2000


def test_the_worked_example_holds():
    result = doctest.testmod(sb3_hybrid.actions.layout.layout)
    assert result.attempted and not result.failed


def test_a_stored_space_with_constraints_opens_and_a_newer_one_says_so():
    description = json.loads((Path(__file__).parents[1] / "samples/actions/space_v2.json").read_text())
    assert Layout.from_description(description).description | {"format_version": 2} == description
    assert Layout.from_description(description).declaration == TANGLED.layout.declaration
    with pytest.raises(ValueError, match="newer format"):
        Layout.from_description(description | {"format_version": 99})
