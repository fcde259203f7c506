"""Stepping plain envs without SB3's deep copies and one decoding each, which cost more than a step of a simple env."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from sb3_hybrid.actions.wrappers.guards import FiniteGuard
from sb3_hybrid.actions.wrappers.vec_wrapper import VecHybridActionWrapper
from sb3_hybrid.actions.wrappers.wrapper import HybridActionWrapper
from sb3_hybrid.fast.decoding import Decoder

Stepper = Callable[[np.ndarray], VecEnvStepReturn]

IMMUTABLE = {bool, int, float, str, type(None), np.bool_, np.int64, np.float32, np.float64}


def make_stepper(env: VecEnv, constrained: bool) -> Stepper:
    """
    Return ``env.step``, or a quicker function with the same results if nothing could have customised it.

    :param constrained: Whether the env has masks or moving bounds, which its wrapper must see to.
    """
    wrapper = env if _steps_like(env, VecHybridActionWrapper) and env._converts else None  # type: ignore[attr-defined]
    inner: Any = env if wrapper is None else wrapper.venv  # type: ignore[attr-defined]
    if not _steps_like(inner, DummyVecEnv):
        return env.step
    space: Any = env.action_space
    decode = None if constrained or space.layout.sums else Decoder(space, env.num_envs)
    if isinstance(wrapper, VecHybridActionWrapper):
        to_native, process_step = decode or wrapper.to_native, wrapper.process_step
        return lambda actions: process_step(*_step(inner, inner.envs, to_native(actions)))
    if decode is not None and all(map(_only_decodes, inner.envs)):
        return _past_wrappers(inner, decode)
    return lambda actions: _step(inner, inner.envs, actions)


def _only_decodes(env: Any) -> bool:
    """Whether this is a ``HybridActionWrapper`` that leaves observations as they are."""
    plain = type(env) is HybridActionWrapper and env._converts and not vars(env).keys() & {"step", "reset"}
    return plain and env.observation_space == env.env.observation_space


def _past_wrappers(venv: Any, decode: Decoder) -> Stepper:
    """Do the work of each env's wrapper for all envs at once."""
    wrappers, envs = venv.envs, [wrapper.env for wrapper in venv.envs]
    finite = FiniteGuard(venv.observation_space, lambda index: wrappers[index]._name(index))

    def step(actions: np.ndarray) -> VecEnvStepReturn:
        observations, rewards, dones, infos = _step(venv, envs, decode(actions))
        wrappers[0]._ignored.check(infos[0])
        finite.check_batch(observations, rewards)
        for index in dones.nonzero()[0].tolist():
            finite.check(infos[index]["terminal_observation"], index=index)
        return observations, rewards, dones, infos

    return step


def _steps_like(env: Any, kind: type) -> bool:
    names = [name for name in ("step", "step_async", "step_wait", "_save_obs", "_obs_from_buf") if hasattr(kind, name)]
    same = all(getattr(type(env), name, None) is getattr(kind, name) and name not in vars(env) for name in names)
    return same and isinstance(env, kind)


def _step(venv: DummyVecEnv, envs: Sequence[Any], actions: Sequence[Any] | np.ndarray) -> VecEnvStepReturn:
    stored: Any = venv.buf_obs
    observations, rewards, dones, infos = stored.get(None), venv.buf_rews, venv.buf_dones, []
    for index, env in enumerate(envs):
        observation, rewards[index], terminated, truncated, info = env.step(actions[index])
        # An env may reuse what it returns
        info = dict(info) if IMMUTABLE.issuperset(map(type, info.values())) else _copy(info)
        info["TimeLimit.truncated"] = truncated and not terminated
        dones[index] = done = terminated or truncated
        if done:
            info["terminal_observation"] = _copy(observation)
            observation, venv.reset_infos[index] = env.reset()
        if observations is None:
            venv._save_obs(index, observation)
        else:
            observations[index] = observation
        infos.append(info)
    venv.buf_infos = infos
    return _copy(dict(stored) if observations is None else observations), rewards.copy(), dones.copy(), infos


def _copy(value: Any) -> Any:
    """``deepcopy``, several times as fast on what an info usually holds."""
    if type(value) is dict:
        return {key: part if type(part) in IMMUTABLE else _copy(part) for key, part in value.items()}
    return value.copy() if type(value) is np.ndarray and not value.dtype.hasobject else deepcopy(value)
