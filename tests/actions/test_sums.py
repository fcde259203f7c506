import itertools

import numpy as np
import pytest
import torch as th
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary

from sb3_hybrid import HybridActionSpace, HybridActionWrapper
from sb3_hybrid.distributions.tensor_layout import TensorLayout
from tests.actions.helpers import env_having, random_flat


def summed(box, total, **options):
    return HybridActionSpace(Dict(verb=Discrete(2), w=box), sums_to={"w": total}, **{"active_when": {}} | options)


def shares(space, bounds=None):
    flat = random_flat(space)
    return np.array([action["w"] for action in space.decode_batch(flat, bounds and [bounds] * len(flat))])


@pytest.mark.parametrize(
    ("box", "total"),
    [
        (Box(0, 0.6, (4,)), 1),
        (Box(0, 1, (500,)), 1),
        (Box(-1, 1, (2, 3), np.float64), 0),
        (Box(np.float32([0, 5, 1e3]), np.float32([1e-3, 5, 1e6])), 2e3),
        (Box(0, 0.1, (10,)), 1),
        (Box(0, 1 / 3, (3,)), "1e0"),
    ],
)
def test_every_action_meets_the_total(box, total):
    values = shares(summed(box, total))
    assert all(map(box.contains, values))
    assert values.reshape(len(values), -1).sum(1, np.float64) == pytest.approx(float(total), rel=1e-6, abs=1e-12)


def test_a_range_of_totals_is_used_from_end_to_end():
    totals = shares(summed(Box(0, 1, (3,)), (0.5, 2))).sum(1)
    assert (totals.min(), totals.max()) == pytest.approx((0.5, 2))
    assert ((totals > 0.6) & (totals < 1.9)).mean() > 0.3


def test_every_corner_takes_a_share_of_the_flat_actions():
    found = {tuple(row) for row in shares(summed(Box(0, 0.6, (3,), np.float64), 1)).round(9)}
    assert found >= set(itertools.permutations((0.6, 0.4, 0)))


def test_every_feasible_point_can_be_encoded():
    space = summed(Box(0, 1, (4,)), 1)
    for point in [*np.random.default_rng(0).dirichlet([0.3] * 4, 20), *np.eye(4)]:
        assert space.decode(space.encode({"verb": 0, "w": point}))["w"] == pytest.approx(point, abs=1e-6)
    with pytest.raises(ValueError, match=r"'w' add up to 0.9, and must add up to 1"):
        space.encode({"verb": 0, "w": [0.9, 0, 0, 0]})


@pytest.mark.parametrize("total", [10, (3, 12), (0, 100)])
def test_whole_numbers_meet_their_total_and_each_split_can_be_encoded(total):
    box, (least, most) = Box(0, 6, (3,), np.int16), np.broadcast_to(total, 2)
    space = summed(box, total)
    assert all(box.contains(row) and least <= row.sum() <= most for row in shares(space))
    splits = [split for split in itertools.product(range(7), repeat=3) if least <= sum(split) <= most]
    flat = np.array([space.encode({"verb": 0, "w": split}) for split in splits])
    assert [tuple(action["w"]) for action in space.decode_batch(flat)] == splits


def test_the_same_slots_give_the_same_shares_at_any_count():
    few, many = (HybridActionSpace(Box(0, 4 * n, (n,)), sums_to={"": 4 * n}) for n in (5, 100))
    slots = [-1, -0.4, 0, 0.2, 0.7]
    assert many.decode(np.array([*slots * 20, 0])) == pytest.approx(np.tile(few.decode(np.array([*slots, 0])), 20))
    assert many.decode(np.array([-0.5] + [-1] * 100)).tolist() == [400] + [0] * 99


def test_an_inactive_element_is_zero_and_the_others_make_up_the_total():
    space = summed(Box(0, 1, (3,)), 1, active_when={"w[0]": {"verb": [1]}})
    values, verbs = shares(space), space.layout.choices(random_flat(space))[:, 0]
    assert values.sum(1) == pytest.approx(1)
    assert not values[verbs == 0, 0].any() and values[verbs == 1, 0].any()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_env_may_subtract_each_sum_from_its_stock_until_nothing_is_left(dtype):
    space, flat = HybridActionSpace(Box(0, 100, (4,), dtype), sums_to={"": (0, 100)}), np.float32([1, 0.3, 0.7, 0.5, 0])
    stocks = np.random.default_rng(0).uniform(10, 100, 50)
    left = [stock - space.decode(flat, action_totals={"": (0, stock)}).sum(dtype=np.float64) for stock in stocks]
    assert min(left) < 0
    for total in (0, min(left)), min(left):
        assert not space.decode(flat, action_totals={"": total}).any()
    with pytest.raises(ValueError, match="low <= high"):
        space.decode(flat, action_totals={"": (0, -0.01)})


def test_a_total_out_of_reach_gives_the_values():
    with pytest.raises(ValueError, match=r"'w' must add up to 1, .* 3 active .* only 0 to 0.9"):
        summed(Box(0, 0.3, (3,)), 1)
    with pytest.raises(ValueError, match=r"'w' must add up to 1, .* 1 active .* only 0 to 0.6"):
        shares(summed(Box(0, 0.6, (2,)), 1, active_when={"w[0]": {"verb": [1]}}))
    env = env_having(Dict(w=Box(0, 1, (3,))), sums_to={"w": (0, 1)}, action_bounds=lambda: {"w": (0.5, 1)})
    with pytest.raises(ValueError, match=r"between 0 and 1, .* only 1.5 to 3"):
        HybridActionWrapper(env).reset()


@pytest.mark.parametrize(
    ("sums_to", "message"),
    [
        ({"n": 1.5}, "'n' adds up to whole numbers"),
        ({"w[0]": 1}, "not a whole Box"),
        ({"w": (2, 1)}, "low <= high"),
        ({"w": np.nan}, "finite"),
        (1.0, "Give each leaf its total"),
    ],
)
def test_bad_declarations_are_explained(sums_to, message):
    with pytest.raises((ValueError, TypeError), match=message):
        HybridActionSpace(Dict(n=Box(0, 3, (2,), int), w=Box(0, 1, (2,))), sums_to=sums_to)


@pytest.mark.parametrize("dtype", [np.float64, np.int64])
@pytest.mark.parametrize("total", [7, (2, 9), {"total": (4, 6), "axis": 1}])
def test_the_compiled_decoding_is_that_of_exported_graphs(dtype, total):
    native = Dict(on=MultiBinary(2), w=Box(-1, 8, (2, 4), dtype))
    layout = HybridActionSpace(native, {"w[1]": {"on[0]": [1]}, "w[6]": {"on[1]": [1]}}, sums_to={"w": total}).layout
    rng = np.random.default_rng(0)
    flat, bounds = rng.uniform(-1.3, 1.3, (200, layout.n_slots)), rng.integers([[-1], [3]], [[1], [9]], (200, 2, 8))
    expected = TensorLayout(layout).decode_arrays(th.tensor(flat), th.tensor(bounds))[1]
    np.testing.assert_allclose(layout.decode_arrays(flat, 1.0 * bounds)[1], expected, atol=1e-9)
