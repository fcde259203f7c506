"""Steps with a teacher's actions, in a model's own spaces."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecMonitor, VecTransposeImage

from sb3_hybrid.actions.constraints.constraints import QUESTIONS
from sb3_hybrid.actions.layout.routing import CompactActions
from sb3_hybrid.actions.wrappers.adapters import take_row
from sb3_hybrid.actions.wrappers.inputs import ModelInputs
from sb3_hybrid.algorithms.native_env import AddedWrapper
from sb3_hybrid.buffers.rollout import stack_steps
from sb3_hybrid.evaluation.records.trajectories import Trajectory
from sb3_hybrid.stepping.native_view import ask_rule
from sb3_hybrid.stepping.stepper import Stepper
from sb3_hybrid.utils.infos import read_info

Rule = Callable[[Any, Any], Any]


class Step(NamedTuple):
    """One step or, with arrays for fields, many. Those of an episode are in order."""

    observation: Any
    choices: np.ndarray  # the teacher's, like the parameters
    parameters: np.ndarray
    played: np.ndarray  # a flat action
    reward: Any
    next_observation: Any
    terminated: Any
    last: Any  # no step follows, whether or not the episode terminated
    info: Any

    @property
    def taught(self) -> CompactActions:
        return CompactActions(self.choices, self.parameters)


def stack(steps: Sequence[Step]) -> Step:
    *columns, infos = zip(*steps, strict=True)
    return Step._make([*map(stack_steps, columns), np.array(infos)])


class LivePlay:
    """
    Plays the model's own envs, and asks the rule at each step.

    Many envs that shared a small budget would show only the starts of episodes. So one env plays until the length of
    an episode is known, and then as many as can each finish one.
    """

    def __init__(self, model: Any, rule: Rule):
        self._model, self._rule = model, rule
        self._env: Any = None
        self._observations: Any = None
        self.n_steps = self.n_episodes = 0

    def play(self, n_steps: int, act: Callable[[Any, np.ndarray], np.ndarray]) -> list[Step]:
        """
        Go on from where the last call stopped.

        :param act: Returns the flat actions to play, given the observations and the rule's flat actions.
        """
        model = self._model
        env = self._env_of_size(max(1, n_steps * self.n_episodes // max(self.n_steps, 1)))
        layout, constraints = model.action_space.layout, model.policy.spaces.constraints
        by_env: list[list[Step]] = [[] for _ in range(env.num_envs)]
        for _ in range(-(-n_steps // env.num_envs)):
            observations = self._observations
            taught = _encode(constraints, ask_rule(env, self._rule, observations), observations)
            played, (choices, parameters) = act(observations, taught), layout.compact(taught)
            self._observations, rewards, dones, infos = env.step(played)
            for i, (steps, info) in enumerate(zip(by_env, infos, strict=True)):
                before, after = take_row(observations, i), take_row(self._observations, i)
                after = info.get("terminal_observation", after) if dones[i] else after
                ended = dones[i] and not info.get("TimeLimit.truncated", False)
                costs = {key: read_info(info, key) for key in getattr(model, "cost_limits", None) or ()}
                steps.append(
                    Step(before, choices[i], parameters[i], played[i], rewards[i], after, ended, dones[i], costs)
                )
            self.n_steps, self.n_episodes = self.n_steps + env.num_envs, self.n_episodes + int(dones.sum())
        return [step for steps in by_env for step in (*steps[:-1], steps[-1]._replace(last=True))]

    def close(self) -> None:
        self._model._last_obs = None  # so that learn() resets the envs

    def _env_of_size(self, size: int) -> Stepper:
        whole = self._model.env
        size = min(size, whole.num_envs) if _can_be_split(self._model) else whole.num_envs
        if self._env is None or self._env.num_envs != size:
            self._env = Stepper(whole if size == whole.num_envs else _first_envs(self._model, size))
            self._observations = self._env.reset()
        return self._env


def _can_be_split(model: Any) -> bool:
    """Whether its envs are separate, and inside no VecEnv wrapper but those that a model adds by itself."""
    env = model.env
    while isinstance(env, AddedWrapper | VecTransposeImage | VecMonitor):
        env = env.venv
    return type(env) is DummyVecEnv


def _first_envs(model: Any, size: int) -> VecEnv:
    base = model.env.unwrapped
    part = DummyVecEnv([lambda env=env: env for env in base.envs[:size]])  # type: ignore[misc]
    part._seeds, base._seeds[:size] = base._seeds[:size], [None] * size  # a seed is for one reset
    return model._wrap_env(part)


def recorded(model: Any, teacher: Any) -> Iterator[Step]:
    """The steps of what ``load_episodes`` returned, or of a Minari dataset."""
    space, constraints = model.action_space, model.policy.spaces.constraints
    inputs = getattr(model, "_inputs", None) or ModelInputs(space.layout, model.observation_space)
    for observations, actions, rewards, terminated, infos in _episodes(teacher):
        seen = [_observe(model, inputs, *each) for each in zip(observations, infos, strict=True)]
        for t, (action, reward) in enumerate(zip(actions, rewards, strict=True)):
            is_flat = isinstance(action, np.ndarray) and action.shape == space.shape and action.dtype.kind == "f"
            entries = {key: seen[t][key][None] for key in constraints.spaces}
            if is_flat and (space.native_space.shape is None or isinstance(teacher, Sequence)):
                flat = action[None].clip(-1, 1)
                constraints.decode(flat, entries)
            else:
                flat = _encode(constraints, [action], entries)
            (choices,), (parameters,) = space.layout.compact(flat)
            after, last = seen[min(t + 1, len(seen) - 1)], t == len(rewards) - 1
            yield Step(seen[t], choices, parameters, flat[0], reward, after, last and terminated, last, infos[t])


def _episodes(teacher: Any) -> Iterable[tuple[list[Any], list[Any], np.ndarray, bool, list[dict[str, Any]]]]:
    if hasattr(teacher, "iterate_episodes"):
        for episode in teacher.iterate_episodes():
            n = len(episode.rewards)
            observations = [take_row(episode.observations, t) for t in range(n + 1)]
            kept = {key: value for key, value in (episode.infos or {}).items() if key in QUESTIONS.values()}
            actions, infos = [take_row(episode.actions, t) for t in range(n)], [take_row(kept, t) for t in range(n + 1)]
            yield observations, actions, episode.rewards, bool(episode.terminations[-1]), infos
    elif isinstance(teacher, Sequence) and all(isinstance(each, Trajectory) for each in teacher):
        for each in teacher:
            yield list(each.observations), list(each.actions), each.rewards, True, [{}] * len(each.rewards)
    else:
        raise TypeError(
            f"teacher is {teacher!r}. Give a function (env, obs) -> action, what load_episodes() returns, or a Minari "
            "dataset."
        )


def _observe(model: Any, inputs: ModelInputs, observation: Any, info: dict[str, Any]) -> Any:
    """A recorded observation as the model takes it. Its masks and bounds are in it, or in its info."""
    constraints = inputs.constraints
    try:
        observation = inputs(observation, **{name: info.get(QUESTIONS[name]) for name in constraints.questions})
    except ValueError as error:
        if not constraints:
            raise
        raise ValueError(
            f"The model needs {' and '.join(constraints.spaces)} with each observation, and the recorded episodes lack "
            "them. Record them from an env inside HybridActionWrapper."
        ) from error
    if (layer := model.get_vec_normalize_env()) is not None:
        observation = layer.normalize_obs(observation)
    tensors = model.policy.obs_to_tensor(observation)[0]
    return (
        {k: v[0].cpu().numpy() for k, v in tensors.items()} if isinstance(tensors, dict) else tensors[0].cpu().numpy()
    )


def _encode(constraints: Any, natives: list[Any], observations: Any) -> np.ndarray:
    try:
        return constraints.encode(natives, {key: observations[key] for key in constraints.spaces})
    except ValueError as error:
        raise ValueError(f"The teacher gave an illegal action. {error}") from error
