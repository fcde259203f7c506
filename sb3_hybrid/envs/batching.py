"""The two ways to get a batched VecEnv: from an id, or in place of a DummyVecEnv."""

import gymnasium as gym
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv

from sb3_hybrid.actions import HybridActionSpace, HybridActionWrapper, VecHybridActionWrapper
from sb3_hybrid.envs.task import TaskEnv
from sb3_hybrid.envs.vec_env import BatchedVecEnv


def make_batched_env(env_id: str, n_envs: int, seed: int | None = None) -> VecEnv:
    """
    Make a VecEnv that steps copies of a bundled task in one compiled call.

    It takes flat actions, reports episodes as ``Monitor`` does, and gives the same results as
    ``make_vec_env(env_id, n_envs, seed, wrapper_class=HybridActionWrapper)``.

    :param env_id: The id of a bundled task, such as ``"sb3_hybrid/Moving-v0"``.
    :param n_envs: The number of copies.
    :param seed: Copy ``i`` is seeded with ``seed + i`` at the first reset.
    """
    if n_envs < 1:
        raise ValueError(f"n_envs must be at least 1, not {n_envs}.")
    return batched(make_vec_env(env_id, n_envs, seed))


def batched(venv: VecEnv) -> VecEnv:
    """
    Replace a ``DummyVecEnv`` of a bundled task by a batched VecEnv with the same results.

    In a zoo config, write ``vec_env_wrapper: sb3_hybrid.envs.batched`` and no ``env_wrapper``. Seeds, reset options,
    the time limit, the render mode and monitor files carry over. Other wrappers are refused. Envs that run in
    subprocesses or draw to a window are left unbatched, behind a `VecHybridActionWrapper`.

    :param venv: Identical copies of a bundled task, as ``make_vec_env`` builds them. Do not use it afterwards.
    :return: A VecEnv that takes flat actions.
    """
    if isinstance(venv, BatchedVecEnv):
        return venv
    # The zoo's `enjoy` picks both of these by itself, with the config that was used for training.
    if isinstance(venv, SubprocVecEnv) or venv.render_mode == "human":
        return VecHybridActionWrapper(venv)
    if type(venv) is not DummyVecEnv:
        raise ValueError(
            f"Only a DummyVecEnv can be batched, not a {type(venv).__name__}. Apply VecEnv wrappers after `batched`."
        )

    variants = {_variant(env) for env in venv.envs}
    if len(variants) > 1:
        raise ValueError("The envs of a batch must be the same task, with the same time limit. Use a DummyVecEnv.")
    *_, max_episode_steps = variants.pop()
    batch = BatchedVecEnv([_monitor(env) for env in venv.envs], max_episode_steps)
    batch._seeds, batch._options = venv._seeds, venv._options
    return batch


def _variant(env: gym.Env) -> tuple[type, tuple[float, ...], int | None]:
    """An env's class, settings and time limit, once it is sure that nothing else affects its steps."""
    task = env.unwrapped
    if not isinstance(task, TaskEnv) or not type(task).__module__.startswith("sb3_hybrid.envs."):
        raise ValueError(
            f"{type(task).__name__} is not one of the bundled tasks, so it cannot be batched. "
            "Use `make_vec_env` with `HybridActionWrapper`."
        )
    limits = []
    for wrapper in _wrappers(env):
        # By name, since importing the zoo swaps Gymnasium's class for a subclass.
        if type(wrapper).__name__ in ("TimeLimit", "PatchedTimeLimit"):
            limits.append(wrapper.get_wrapper_attr("_max_episode_steps"))
        elif not _is_reproduced(wrapper, task):
            raise ValueError(
                f"Batching would drop the {type(wrapper).__name__} around {type(task).__name__}. Remove it "
                "(`env_wrapper` in a zoo config), or use `VecHybridActionWrapper` in place of `batched`."
            )
    return type(task), task.settings, min(limits, default=None)


def _is_reproduced(wrapper: gym.Wrapper, task: TaskEnv) -> bool:
    """Whether the batched env does the job of a wrapper."""
    if type(wrapper) is HybridActionWrapper:
        return wrapper.action_space == HybridActionSpace(task.action_space, task.active_when)
    if type(wrapper) is Monitor:
        return not wrapper.reset_keywords
    return type(wrapper) in (OrderEnforcing, PassiveEnvChecker)


def _monitor(env: gym.Env) -> Monitor:
    """An env's own monitor, or a new one."""
    return next((wrapper for wrapper in _wrappers(env) if isinstance(wrapper, Monitor)), None) or Monitor(env)


def _wrappers(env: gym.Env) -> list[gym.Wrapper]:
    return [env, *_wrappers(env.env)] if isinstance(env, gym.Wrapper) else []
