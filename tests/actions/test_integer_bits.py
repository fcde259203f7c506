import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Tuple

from sb3_hybrid import PDQN, HybridActionSpace, HybridActionWrapper
from sb3_hybrid.actions.layout.layout import Layout
from tests.actions.helpers import env_having, random_flat

FLAGS = Box(0, 1, (2,), np.int32)
MIXED = Tuple((FLAGS, Discrete(3), MultiBinary(1)))


def test_an_integer_flag_is_a_choice_that_rules_can_name():
    space = HybridActionSpace(Dict(on=FLAGS, power=Box(0, 1, (1,))), {"power": {"on[1]": [1]}})
    actions = space.decode_batch(flat := random_flat(space))
    assert all(space.native_space.contains(action) and action["on"].dtype == np.int32 for action in actions)
    assert space.layout.active_parameters(space.layout.choices(flat))[:, 0].tolist() == [a["on"][1] for a in actions]


def test_a_stored_layout_keeps_them_as_numbers_and_its_flat_actions_mean_the_same():
    new = HybridActionSpace(MIXED)
    old = HybridActionSpace.from_layout(Layout.from_description(new.layout.declaration | {"format_version": 1}))
    assert (old.layout.tree.n_parameters, new.layout.tree.n_parameters) == (2, 0) and old == new
    flat = np.random.default_rng(0).uniform(-1, 1, (50, 6))
    np.testing.assert_equal(old.decode_batch(flat), new.decode_batch(flat))


@pytest.mark.parametrize(
    ("masks", "carried"),
    [
        ([0, 1, 1], [0, 1, 1]),
        ([0, 1, 1, 1, 0], [0, 1, 1, 1, 0]),
        ([1, 0, 0, 1, 0, 1, 1, 1, 1], [0, 1, 1, 1, 1, 1, 0, 0, 1]),
        ({"0": [[1, 0], [1, 1]]}, [1, 1, 1, 1, 1, 1, 0, 1, 1]),
    ],
)
def test_they_take_flags_only_if_the_env_masks_them(masks, carried):
    observation, _ = HybridActionWrapper(env_having(MIXED, action_masks=lambda: masks)).reset()
    assert observation["action_mask"].tolist() == carried


def test_pdqn_takes_more_of_them_than_it_could_list():
    env = env_having(Dict(verb=Discrete(2), on=Box(0, 1, (30,), int)))
    PDQN("HybridPolicy", env, buffer_size=10, learning_starts=2, batch_size=2, force_autograd=True).learn(4)
    assert len(env.actions) == 4


def test_moving_bounds_still_limit_them():
    env = HybridActionWrapper(env_having(MIXED, action_bounds=lambda: {"0": (0, [0, 1])}))
    env.reset()
    env.step(np.ones(6, np.float32))
    assert env.unwrapped.actions[0][0].tolist() == [0, 1]
