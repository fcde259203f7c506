"""A shared agent acts in the raw env as the model does behind its wrappers."""

import gymnasium as gym
import numpy as np
import pytest
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_hybrid import PDQN, HybridPPO, HybridSAC, HybridTD3, evaluate, load_from_hub, save_for_hub
from tests.agent.cases import (
    CASES,
    NORMALIZE,
    OBSERVATION,
    PLATFORM,
    STACK,
    TWO_CHOICES,
    VECTOR,
    MaskedToy,
    Toy,
    assert_same_action,
    make_case,
    make_model,
    played_steps,
    save,
    stack,
    wrapped,
)
from tests.random_spaces import TANGLED, RefereedEnv


@pytest.mark.parametrize("name", CASES)
def test_loaded_agent(name, tmp_path):
    model, make_env = make_case(name)
    steps = played_steps(name, model)
    env = model.get_env() if "transposed" in name else make_env()
    agent = load_from_hub(save_for_hub(model, tmp_path / "repo", eval_env=env, n_eval_episodes=1))

    assert agent.observation_space == make_env().observation_space
    state = None
    for observation, masks, first, expected in steps:
        action, state = agent.predict(observation, state, first, deterministic=True, action_masks=masks)
        assert_same_action(action, expected)
    assert (state is not None) == ("LSTM" in name or "frames" in name)
    if state is None:
        observations, masks, _, expected = zip(*steps, strict=True)
        actions, _ = agent.predict(
            stack(observations), deterministic=True, action_masks=None if masks[0] is None else masks
        )
        assert_same_action(tuple(actions), expected)


def test_evaluate_takes_an_agent(tmp_path):
    model = make_model(HybridPPO, gym.make(PLATFORM))
    agent = load_from_hub(save(model, tmp_path, eval_env=gym.make(PLATFORM)))
    assert evaluate(agent, gym.make(PLATFORM), 3, seed=1) == evaluate(model, gym.make(PLATFORM), 3, seed=1)


def test_masks_are_required_and_honoured_when_sampling(tmp_path):
    agent = load_from_hub(save(make_model(PPO, wrapped(MaskedToy)), tmp_path, eval_env=MaskedToy()))
    masks = {"verb": [0, 0, 1], "target": [1, 0, 1, 0]}
    actions, _ = agent.predict(np.zeros((64, 3)), action_masks=[masks] * 64)
    assert {(action["verb"], action["target"]) for action in actions} == {(1, 0), (1, 2)}
    for given, message in [
        (None, "trained with action_masks"),
        ({"verb": [0, 0, 0]}, "no legal"),
        ({"verb": [1]}, "length"),
    ]:
        with pytest.raises(ValueError, match=message):
            agent.predict(OBSERVATION, action_masks=given)
    with pytest.raises(ValueError, match="list of 2"):
        agent.predict(np.zeros((2, 3)), action_masks=masks)


class MaskInObservation(Toy):
    def __init__(self):
        mask = gym.spaces.Box(1, 1, (7,))
        super().__init__(gym.spaces.Dict(x=VECTOR, action_mask=mask), gym.spaces.Dict(dict(TWO_CHOICES)))


@pytest.mark.filterwarnings("ignore:.*is read in the order")
def test_a_mask_in_the_observation(tmp_path):
    agent = load_from_hub(save(make_model(HybridPPO, MaskInObservation()), tmp_path, eval_env=MaskInObservation()))
    action, _ = agent.predict({"x": OBSERVATION, "action_mask": np.float32([0, 0, 0, 1, 1, 0, 0])})
    assert (action["target"], action["verb"]) == (3, -1)


def test_predict_refuses_what_does_not_fit(model, tmp_path):
    agent = load_from_hub(save(model, tmp_path))
    for observation in Toy().reset(), np.zeros(4), {"a": 1}, None:
        with pytest.raises(ValueError, match="does not fit"):
            agent.predict(observation)
    with pytest.raises(ValueError, match="without action_masks"):
        agent.predict(OBSERVATION, action_masks=[1, 0, 0])


def test_each_env_of_a_batch_has_its_own_frames(tmp_path):
    agent = load_from_hub(save(make_case("normalised, then frames")[0], tmp_path))
    first, second = np.float32([[10, 90, 40], [70, 0, 55]]), np.float32([[50, 20, 80], [30, 60, 45]])
    _, state = agent.predict(first)
    actions, _ = agent.predict(second, state, [False, True], deterministic=True)
    assert_same_action(actions[0], agent.predict(second[0], agent.predict(first[0])[1], deterministic=True)[0])
    assert_same_action(actions[1], agent.predict(second[1], deterministic=True)[0])
    with pytest.raises(ValueError, match="state does not fit"):
        agent.predict(second[0], state)


@pytest.mark.parametrize("wrappers", [None, (STACK,)])
def test_an_observation_far_from_training_is_warned_of_once(wrappers, tmp_path):
    model = make_model(HybridPPO, wrapped(Toy, wrappers))
    older_frames = [0] * 6 if wrappers else []
    model.observation_range = {
        "observation": (np.float32([*older_frames, 10, 1, 1]), np.float32([*older_frames, 20, 2, 2]))
    }
    agent = load_from_hub(save(model, tmp_path))
    with pytest.warns(UserWarning, match=r"observation\[0\] is 40, and was between 10 and 20") as caught:
        for battery in 21, 40, 50:
            agent.predict(np.float32([battery, 1, 2]))
    assert len(caught) == 1 and caught[0].filename == __file__


def test_a_maskable_baseline_needs_its_masks(tmp_path):
    model, make_env = make_case("plain MaskablePPO")
    agent = load_from_hub(save(model, tmp_path, eval_env=make_env()))
    actions, _ = agent.predict(np.zeros((32, 3)), action_masks=[[0, 1, 0, 0, 0, 0, 1]] * 32)
    assert (actions == [1, 3]).all()
    for given, message in [
        (None, "trained with action_masks"),
        ([1] * 6, "length 6"),
        ([0, 0, 0, 1, 1, 1, 1], "no legal"),
    ]:
        with pytest.raises(ValueError, match=message):
            agent.predict(OBSERVATION, action_masks=given)


@pytest.mark.parametrize(
    ("algorithm", "policy", "make_env"),
    [
        (HybridPPO, "HybridPolicy", lambda: RefereedEnv(TANGLED)),
        (HybridPPO, "HybridPolicy", lambda: STACK(NORMALIZE(DummyVecEnv([lambda: RefereedEnv(TANGLED)])))),
        *((each, "HybridPolicy", lambda: RefereedEnv(TANGLED)) for each in (HybridSAC, HybridTD3, PDQN)),
        (RecurrentPPO, "HybridLstmPolicy", lambda: wrapped(lambda: RefereedEnv(TANGLED))),
    ],
)
def test_every_constraint_is_honoured(algorithm, policy, make_env, tmp_path):
    """The env fails on an illegal action."""
    model = make_model(algorithm, make_env(), policy, normalize_observations=True)
    agent = load_from_hub(save(model, tmp_path, eval_env=RefereedEnv(TANGLED)))
    assert evaluate(agent, RefereedEnv(TANGLED), 20, deterministic=False, seed=0, warn=False).n_episodes == 20
    raw, own = RefereedEnv(TANGLED), model.env.unwrapped.envs[0].unwrapped
    evaluate(agent, raw, 3, seed=0, warn=False)
    evaluate(model.policy, model.env, 3, seed=0, warn=False)
    assert_same_action(tuple(raw.actions), tuple(own.actions))
    with pytest.raises(ValueError, match="trained with action_bounds"):
        agent.predict(raw.reset()[0], action_masks=raw.action_masks())
