"""The cost of a step, of a prediction and of an update, with the same networks, settings and ordinary envs."""

import importlib.util
import itertools
import tempfile
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from harness import COMMON, TASK, VECTOR, Rows, against_first, calling, learning
from stable_baselines3 import DDPG, PPO, SAC, TD3
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import sb3_hybrid
from sb3_hybrid import PDQN, HybridDDPG, HybridPPO, HybridSAC, HybridTD3

CASES = {"SB3's defaults, one env": (1, COMMON), "8 envs × 256 steps, batch 256": (8, VECTOR)}
EVALUATION_STEPS, EVALUATION_EPISODES = 10_240, 20
# The recorder draws its figure at the end of each learn(), which counts as one in this many steps
RUN_STEPS = 10 * EVALUATION_STEPS
sbx = importlib.import_module("sbx") if importlib.util.find_spec("sbx") else None


class IdleEnv(gym.Env):
    """Costs next to nothing, so that the time measured is the library's."""

    def __init__(self, action_space: spaces.Space, active_when: Any):
        self.action_space, self.active_when = action_space, active_when
        self.observation_space = spaces.Box(-1, 1, (10,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        return np.zeros(10, np.float32), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        noise = self.np_random.random(10, np.float32)
        return noise, float(noise[0]), bool(noise[1] < 0.01), False, {}


def flat(env: Any = TASK, n_envs: int = 1) -> sb3_hybrid.VecHybridActionWrapper:
    """Ordinary envs behind the quickest decoding that a stock algorithm can have."""
    return sb3_hybrid.VecHybridActionWrapper(make_vec_env(env, n_envs))


def on_policy(repeats: int) -> Rows:
    """PPO on Moving | case | learner | µs a step, stock | its own | against stock"""
    for case, (n_envs, options) in CASES.items():
        wrapped = make_vec_env(TASK, n_envs, wrapper_class=sb3_hybrid.HybridActionWrapper)
        models = {
            "stock": PPO("MlpPolicy", flat(TASK, n_envs), **options),
            "HybridPPO": HybridPPO("HybridPolicy", make_vec_env(TASK, n_envs), **options),
            "HybridPPO, a wrapper on each env": HybridPPO("HybridPolicy", wrapped, **options),
            "HybridPPO on autograd": HybridPPO("HybridPolicy", flat(TASK, n_envs), force_autograd=True, **options),
            "stock PPO with HybridPolicy": PPO("HybridPolicy", flat(TASK, n_envs), **options),
        }
        if sbx:
            models["sbx"] = sbx.PPO("MlpPolicy", flat(TASK, n_envs), **options)
        yield from against_first(case, {name: learning(model) for name, model in models.items()}, repeats)


def as_used(repeats: int) -> Rows:
    """With normalisation, records and evaluations | case | learner | µs a step, stock | its own | against stock"""

    def test_envs(make: Any, n_envs: int) -> Any:
        # Episodes of one length, so that both sides play as many steps whatever they have learnt
        return make_vec_env(lambda: FixedLength(make()), n_envs)

    makers = {
        "Moving": partial(gym.make, TASK),
        "an env that costs nothing": partial(IdleEnv, gym.make(TASK).action_space, "by_position"),
    }
    for (task, make), (case, (n_envs, options)) in itertools.product(makers.items(), CASES.items()):
        episodes = {"n_eval_episodes": EVALUATION_EPISODES, "verbose": 0}
        stock = PPO("MlpPolicy", VecNormalize(flat(make, n_envs)), **options)
        normalized = VecNormalize(
            sb3_hybrid.VecHybridActionWrapper(test_envs(make, n_envs)), training=False, norm_reward=False
        )
        theirs = EvalCallback(normalized, eval_freq=EVALUATION_STEPS // n_envs, **episodes)
        ours = HybridPPO("HybridPolicy", make_vec_env(make, n_envs), normalize=True, **options)
        with tempfile.TemporaryDirectory() as folder:
            evaluations = sb3_hybrid.SuccessEvalCallback(
                test_envs(make, n_envs), eval_freq=EVALUATION_STEPS, **episodes
            )
            callbacks = [evaluations, sb3_hybrid.TrainingRecorder(folder)]
            works = {
                "stock": learning(stock, EVALUATION_STEPS, theirs),
                "HybridPPO": learning(ours, RUN_STEPS, callbacks),
            }
            yield from against_first(f"{task}; {case}", works, min(repeats, 3))


class FixedLength(gym.Wrapper):
    """Episodes of 100 steps. One that would end sooner starts over."""

    def reset(self, **kwargs: Any) -> Any:
        self.steps = 0
        return super().reset(**kwargs)

    def step(self, action: Any) -> Any:
        observation, reward, terminated, _, info = super().step(action)
        self.steps += 1
        return self.env.reset()[0] if terminated else observation, reward, False, self.steps == 100, info


def predict(repeats: int) -> Rows:
    """From one observation to a native action | case | model | µs, stock | its own | against stock"""
    env = gym.make(TASK)
    observation = env.reset(seed=0)[0]
    for ours, stock in (HybridPPO, PPO), (HybridSAC, SAC):
        theirs, own = stock("MlpPolicy", flat(), **COMMON), ours("HybridPolicy", env, **COMMON)
        works = {
            "stock": calling(lambda m=theirs: m.action_space.decode(m.predict(observation, deterministic=True)[0])),
            ours.__name__: calling(lambda m=own: m.predict(observation, deterministic=True)),
        }
        yield from against_first("default networks", works, repeats)


def off_policy(repeats: int) -> Rows:
    """Off-policy on Moving, one update a step | case | learner | µs a step, stock | its own | against stock"""

    def build(algorithm: Any, env: Any, width: int) -> Any:
        networks = {"net_arch": [width, width]}
        return algorithm("MlpPolicy", env, learning_starts=500, batch_size=256, policy_kwargs=networks, **COMMON)

    for width in 64, 256:
        for stock, group in (SAC, [HybridSAC]), (TD3, [HybridTD3]), (DDPG, [HybridDDPG, PDQN]):
            models = {"stock": build(stock, flat(), width)}
            models |= {ours.__name__: build(ours, gym.make(TASK), width) for ours in group}
            if sbx:
                models[f"sbx {stock.__name__}"] = build(getattr(sbx, stock.__name__), flat(), width)
            works = {name: learning(model.learn(510), 50) for name, model in models.items()}
            yield from against_first(f"width {width}, against {stock.__name__}", works, repeats)
