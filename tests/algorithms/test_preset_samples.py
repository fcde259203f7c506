"""
Models of versions 3 and 4, saved in the middle of a run, with all that the presets learn along the way.

``make_samples`` wrote them. Run it only for a new format, and into a new folder.
"""

import json
from itertools import product
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback

from sb3_hybrid import (
    HybridActionWrapper,
    HybridPPO,
    HybridSAC,
    HybridTD3,
    explain,
    load_from_hub,
    pretrain,
    save_for_hub,
)
from sb3_hybrid.hub.restoring import restore_model
from tests.algorithms.helpers import reads_pickled_samples, weights

SAMPLES = Path(__file__).parents[1] / "samples"
BUDGET, SAVED_AT = 1200, 700
pytestmark = [reads_pickled_samples, pytest.mark.filterwarnings("ignore:The limit")]


class Pump(gym.Env):
    """Features of unlike scales, a clock, a mask, a moving bound and a cost."""

    def __init__(self):
        self.observation_space = spaces.Box(-np.inf, np.inf, (3,))
        self.action_space = spaces.Dict(mode=spaces.Discrete(3), litres=spaces.Box(0, 50, (1,)))
        self.active_when = {"litres": {"mode": [1, 2]}}

    def action_masks(self):
        return {"mode": [self.time % 3 == 0, True, self.time % 4 > 0]}

    def action_bounds(self):
        return {"litres": (0.0, 20.0 + 3 * self.time)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.level = 0, self.np_random.uniform(100, 300)
        return self.observe(), {}

    def step(self, action):
        moved = [0, 1, -1][action["mode"]] * float(action["litres"][0])
        self.time, self.level = self.time + 1, self.level + moved + self.np_random.normal(0, 5)
        return self.observe(), -abs(self.level - 200), False, self.time == 10, {"fuel": abs(moved) / 10}

    def observe(self):
        return np.float32([self.level, 10 - self.time, 1e-6 * self.np_random.random()])


class Tanks(gym.Env):
    """Entities, and a time limit that no clock shows."""

    def __init__(self):
        self.observation_space = spaces.Dict(level=spaces.Box(0, np.inf, (3,)))
        self.action_space = spaces.Dict(open=spaces.MultiBinary(3), flow=spaces.Box(0, 9, (3,)))
        self.active_when = {"flow": {"open": [1]}}
        self.entities = {"tank": {"observation": ["level"], "action": ["open", "flow"]}}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.level = 0, self.np_random.uniform(0, 20, 3)
        return {"level": np.float32(self.level)}, {}

    def step(self, action):
        self.time += 1
        self.level = np.maximum(self.level - action["open"] * action["flow"], 0) + self.np_random.uniform(0, 4, 3)
        return {"level": np.float32(self.level)}, -abs(self.level - 10).sum(), False, self.time == 10, {}


def toward_the_middle(env, obs):
    return {"mode": 1, "litres": np.float32([np.clip(200 - obs[0], 0, 20)])}


def wrapped():
    return HybridActionWrapper(Pump())


PRESET, LIMITED = {"preset": "auto", "n_envs": 4}, {"preset": "auto", "n_envs": 4, "cost_limits": {"fuel": 2}}
CASES = {
    "ppo": (HybridPPO, Pump, LIMITED),
    "ppo_pretrained": (HybridPPO, Pump, PRESET),
    "ppo_entities": (HybridPPO, Tanks, PRESET),
    "sac": (HybridSAC, Pump, LIMITED | {"buffer_size": 200}),
    "sac_pretrained": (HybridSAC, Pump, PRESET | {"buffer_size": 200}),
    "sac_entities": (HybridSAC, Tanks, PRESET | {"buffer_size": 200}),
    "td3": (HybridTD3, Pump, {"buffer_size": 200}),
    "stock_ppo": (PPO, wrapped, {"n_steps": 128}),
}
ON_THE_HUB, WITH_BUFFER = ["ppo", "sac"], ["sac", "sac_entities"]


def constraints_of(env):
    return {"action_masks": env.action_masks(), "action_bounds": env.action_bounds()} if type(env) is Pump else {}


def play(agent, env):
    """The rewards of one episode."""
    (obs, _), rewards, done = env.reset(seed=0), [], False
    while not done:
        obs, reward, _, done, _ = env.step(agent.predict(obs, deterministic=True, **constraints_of(env))[0])
        rewards.append(reward)
    return rewards


def state_of(model, env):
    obs = env.reset(seed=0)[0]
    multipliers = getattr(model, "cost_multipliers", None) or {}
    return {
        "value": float(explain(model, obs, **constraints_of(env)).value),
        "steps": model.num_timesteps,
        **multipliers,
    }


def stored_rewards(model):
    return model.replay_buffer.rewards.sum(0).tolist()


class Interrupt(BaseCallback):
    def _on_step(self):
        return self.num_timesteps < SAVED_AT


def make_samples(folder, names):
    records = {}
    for name in names:
        algorithm, make_env, arguments = CASES[name]
        env = make_env if "n_envs" in arguments else make_env()
        model = algorithm("HybridPolicy", env, seed=0, policy_kwargs={"net_arch": [8]}, **arguments)
        if name.endswith("pretrained"):
            pretrain(model, toward_the_middle, 400)
        model.learn(BUDGET, Interrupt())
        records[name] = {"rewards": play(model, make_env()), "state": state_of(model, make_env())}
        model.save(folder / f"{name}.zip")
        if name in WITH_BUFFER:
            model.save_replay_buffer(folder / f"{name}.pkl")
            records[name]["buffer"] = stored_rewards(model)
        if name in ON_THE_HUB:
            save_for_hub(model, folder / name, eval_env=make_env(), n_eval_episodes=2)
            for path in (folder / name).iterdir():
                if path.name not in ("agent.json", "model.safetensors"):
                    path.unlink()
    (folder / "records.json").write_text(json.dumps(records) + "\n")


def recorded(folder, name):
    return json.loads((folder / "records.json").read_text())[name]


def finishes_its_run(model):
    start, model.trial_share = weights(model.policy), 0  # a trial may prefer the weights that were loaded
    model.learn(BUDGET - model.num_timesteps, reset_num_timesteps=False)
    end = weights(model.policy)
    return model.num_timesteps >= BUDGET and np.isfinite(end).all() and (end != start).any()


@pytest.mark.parametrize(("version", "name"), [*product([3], CASES), *product([4], ON_THE_HUB)])
def test_a_model_acts_as_it_did_and_finishes_its_run(version, name):
    folder = SAMPLES / f"presets_v{version}"
    (algorithm, make_env, arguments), record = CASES[name], recorded(folder, name)
    model = algorithm.load(folder / f"{name}.zip", make_env if "n_envs" in arguments else make_env(), device="cpu")
    assert play(model, make_env()) == pytest.approx(record["rewards"], abs=1e-3)
    assert state_of(model, make_env()) == pytest.approx(record["state"], rel=1e-4)
    if name in WITH_BUFFER:
        model.load_replay_buffer(folder / f"{name}.pkl")
        assert stored_rewards(model) == pytest.approx(record["buffer"])
    assert finishes_its_run(model)


@pytest.mark.parametrize("name", ON_THE_HUB)
@pytest.mark.parametrize("version", [3, 4])
def test_an_agent_from_the_hub_acts_as_it_did_and_finishes_its_run(version, name):
    folder = SAMPLES / f"presets_v{version}"
    model, record = restore_model(folder / name, Pump()), recorded(folder, name)
    assert play(load_from_hub(folder / name), Pump()) == pytest.approx(record["rewards"], abs=1e-3)
    assert model.cost_multipliers["fuel"] == pytest.approx(record["state"]["fuel"], rel=1e-4)
    assert model.num_timesteps == record["state"]["steps"] and finishes_its_run(model)
