"""A VecEnv that steps all its copies of a bundled task in one compiled call."""

import functools
import time
from collections.abc import Sequence
from typing import Any, cast

import gymnasium as gym
import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvStepReturn

from sb3_hybrid.actions import HybridActionSpace
from sb3_hybrid.envs.kernel import RUNNING, SUCCEEDED, TRUNCATED, compile_step, generator_list
from sb3_hybrid.envs.task import TaskEnv


class BatchedVecEnv(VecEnv):
    """
    Step copies of one bundled task together, with the results that a ``DummyVecEnv`` of them would give.

    The envs still serve ``reset``, attributes and pictures, and own the random generators, but are never stepped.

    :param envs: Copies of a task, each inside a ``Monitor``, which goes on writing its file if it has one.
    :param max_episode_steps: The step on which episodes are truncated, if any.
    :param native_actions: Show the task's own action space, and take a list of its actions as well as flat ones.
    """

    batched_actions = False
    #: The seed of each env's next episode, or None to go on with its stream.
    next_seeds: Sequence[int | None] | None = None
    _choices: np.ndarray
    _parameters: np.ndarray

    def __init__(self, envs: Sequence[Monitor], max_episode_steps: int | None, native_actions: bool = False) -> None:
        self._monitors = list(envs)
        self._tasks = [cast(TaskEnv, env.unwrapped) for env in envs]
        self._states: np.ndarray | None = None  # until the first reset
        self._uncounted_steps = 0  # since the monitors were last told
        task = self._tasks[0]
        self.flat_space, self._native_actions = HybridActionSpace(task.action_space, task.active_when), native_actions
        super().__init__(len(envs), task.observation_space, task.action_space if native_actions else self.flat_space)
        self.metadata["render_fps"] = task.metadata["render_fps"]

        self._step_batch = compile_step(task.dynamics)
        self._settings = np.array(task.settings, dtype=np.float64)
        self._max_steps = max_episode_steps or -1
        # Where each option's first parameter is in a decoded action. An option with none reads any, and ignores it.
        counts = np.array(task.parameter_counts, dtype=np.int64)
        self._parameter_index = np.where(counts > 0, np.cumsum(counts) - counts, 0)

        self._lengths, self._statuses, self._ticks = np.zeros((3, self.num_envs), dtype=np.int64)
        self._returns = np.zeros(self.num_envs)
        self._observation_shape = (self.num_envs, gym.spaces.flatdim(task.observation_space))

    def resize(self, n_envs: int, for_good: bool) -> None:
        """Use only the first envs, from the next reset. The others cannot be taken back."""
        seeds, options = self._seeds[:n_envs], self._options[:n_envs]
        BatchedVecEnv.__init__(self, self._monitors[:n_envs], self._max_steps, self._native_actions)
        self._seeds, self._options = seeds, options

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_step_batch", "_generators")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _step_batch=compile_step(state["_tasks"][0].dynamics))
        if self._states is not None:
            self._generators = generator_list([task.np_random for task in self._tasks])

    @property
    def envs(self) -> list[Monitor]:
        """The ordinary envs, brought up to date."""
        if self._states is not None:
            for task, state in zip(self._tasks, self._states.tolist(), strict=True):
                task.state = tuple(state)
        for monitor in self._monitors:
            monitor.total_steps += self._uncounted_steps
        self._uncounted_steps = 0
        return self._monitors

    def reset(self) -> np.ndarray:
        observations = [
            monitor.env.reset(seed=seed, options=options)[0]
            for monitor, seed, options in zip(self._monitors, self._seeds, self._options, strict=True)
        ]
        self._reset_seeds()
        self._reset_options()
        self._states = np.array([task.state for task in self._tasks])
        self._generators = generator_list([task.np_random for task in self._tasks])
        self._lengths[:], self._returns[:], self._statuses[:] = 0, 0.0, RUNNING
        return np.array(observations)

    def step_async(self, actions: np.ndarray) -> None:
        if self._native_actions and isinstance(actions, list) and len(actions) == self.num_envs:
            read = np.array([self._tasks[0].read_action(action) for action in actions])
            self._choices = read[:, :1].astype(np.int64)
            self._parameters = read[:, 1:].repeat(len(self.flat_space.layout.low), 1)
            return
        # Compiled code does not check its indices.
        shape = (self.num_envs, *self.flat_space.shape)
        if getattr(actions, "shape", None) != shape:
            got = f"shape {actions.shape}" if isinstance(actions, np.ndarray) else f"a {type(actions).__name__}"
            raise ValueError(
                f"A batched env takes flat actions in an array of shape {shape}, but got {got}. "
                "`action_space.encode` makes a native action flat."
            )
        self._choices, self._parameters = self.flat_space.layout.decode_arrays(actions)
        if self._native_actions:  # rounded as an ordinary env's would be
            self._parameters[:] = self._parameters.astype(np.float32)

    def step_wait(self) -> VecEnvStepReturn:
        if self._states is None:
            raise gym.error.ResetNeeded("Call reset() before step().")
        # New arrays on every step, since callers keep them.
        observations = np.empty(self._observation_shape, np.float32)
        final_observations = np.empty(self._observation_shape, np.float32)
        rewards = np.empty(self.num_envs, np.float32)
        self._step_batch(
            self._states,
            self._generators,
            self._lengths,
            self._returns,
            self._settings,
            self._max_steps,
            self._parameter_index,
            self._choices,
            self._parameters,
            observations,
            rewards,
            self._statuses,
            self._ticks,
            final_observations,
        )

        self._uncounted_steps += 1

        infos: list[dict[str, Any]]
        if self._tasks[0].reports_ticks:
            infos = [{"is_success": False, "TimeLimit.truncated": False, "ticks": n} for n in self._ticks.tolist()]
        else:
            infos = [{"is_success": False, "TimeLimit.truncated": False} for _ in range(self.num_envs)]
        dones = self._statuses.astype(bool)  # RUNNING is 0
        if ended := dones.nonzero()[0].tolist():
            self._report_episodes(ended, infos, final_observations)
            for index in ended:
                if self.next_seeds and (seed := self.next_seeds[index]) is not None:
                    dynamics, generator = self._tasks[index].dynamics, self._tasks[index].np_random
                    generator.bit_generator.state = _seeded_state(seed)  # in place, since the kernel shares it
                    self._states[index] = state = dynamics.start(generator)
                    observations[index] = dynamics.observe(state)
        return observations, rewards, dones, infos

    def _report_episodes(self, ended: list[int], infos: list[dict[str, Any]], final_observations: np.ndarray) -> None:
        """Add to each ended episode's last info what ``DummyVecEnv`` and ``Monitor`` would."""
        statuses, totals, lengths = self._statuses.tolist(), self._returns.tolist(), self._lengths.tolist()
        now = time.time()
        for i in ended:
            info, monitor = infos[i], self._monitors[i]
            info["is_success"] = statuses[i] == SUCCEEDED
            info["TimeLimit.truncated"] = statuses[i] == TRUNCATED
            info["terminal_observation"] = final_observations[i]
            elapsed = now - monitor.t_start
            info["episode"] = episode = {"r": round(totals[i], 6), "l": lengths[i], "t": int(elapsed * 1e6) / 1e6}
            monitor.episode_returns.append(totals[i])
            monitor.episode_lengths.append(lengths[i])
            monitor.episode_times.append(elapsed)
            for key in monitor.info_keywords:
                episode[key] = info[key]
            if monitor.results_writer is not None:
                monitor.results_writer.write_row(episode)

    def close(self) -> None:
        for monitor in self._monitors:
            monitor.close()

    def get_images(self) -> Sequence[np.ndarray | None]:
        return self.env_method("render")

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        envs = self.envs
        return [envs[i].get_wrapper_attr(attr_name) for i in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        raise NotImplementedError(
            f"Setting {attr_name!r} would not reach a batched env's compiled dynamics. "
            "Choose starts with set_options(), or use a DummyVecEnv."
        )

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        if method_name in ("reset", "step"):
            raise NotImplementedError(f"A batched env can only {method_name} all its envs: call its {method_name}().")
        return [method(*args, **kwargs) for method in self.get_attr(method_name, indices)]

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        return [issubclass(Monitor, wrapper_class) for _ in self._get_indices(indices)]


@functools.lru_cache(256)  # several episodes may share a seed
def _seeded_state(seed: int) -> Any:
    return np.random.PCG64(seed).state
