"""Recorded episodes, in any of the forms that ``pretrain`` takes, as steps in a model's own spaces."""

import textwrap
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import maybe_transpose

from sb3_hybrid.actions.constraints.constraints import QUESTIONS
from sb3_hybrid.actions.layout.schema import build_space
from sb3_hybrid.actions.layout.tree import Node
from sb3_hybrid.actions.wrappers.adapters import take_row
from sb3_hybrid.actions.wrappers.discovery import VecEnvReader
from sb3_hybrid.actions.wrappers.inputs import ModelInputs
from sb3_hybrid.actions.wrappers.observations import OBSERVATION_KEY
from sb3_hybrid.evaluation.records.trajectories import Trajectory
from sb3_hybrid.tools.pretraining import tables
from sb3_hybrid.tools.pretraining.steps import Step, costs_in

_REQUIRED = ("observations", "actions", "rewards")


class LogReader:
    """Checks a log against a model's spaces. An error names the episode, the step and the path."""

    def __init__(self, model: Any):
        self._model, self._layout = model, model.action_space.layout
        self._constraints = model.policy.spaces.constraints
        self._native = _native_observation_space(model)
        self._inputs = ModelInputs(self._layout, model.observation_space, self._native)

    def steps(self, log: Any) -> Iterator[Step]:
        for number, episode in enumerate(self._dicts(log)):
            yield from self._steps(episode, number)

    def _dicts(self, log: Any) -> Iterator[Mapping[str, Any]]:
        if hasattr(log, "iterate_episodes"):
            yield from map(self._from_minari, log.iterate_episodes())
            return
        count = 0
        is_one = tables.is_table(log) or isinstance(log, Mapping) or not isinstance(log, Iterable)
        for part in [log] if is_one else log:
            if tables.is_table(part):
                costs = list(getattr(self._model, "cost_limits", None) or ())
                episodes = list(tables.episodes_of(part, self._native, self._layout.tree, costs, count))
            elif isinstance(part, Trajectory):
                episodes = [vars(part) | {"actions": list(map(self._as_recorded, part.actions))}]
            elif isinstance(part, Mapping):
                episodes = [dict(part)]
            else:
                raise TypeError(
                    f"The teacher {'is' if part is log else 'holds'} a {type(part).__name__}. Give a function "
                    "(env, obs) -> action, a list of dicts with observations, actions and rewards, or a table."
                )
            count += len(episodes)
            yield from episodes

    def _from_minari(self, episode: Any) -> dict[str, Any]:
        n, infos = len(episode.rewards), episode.infos or {}
        costs = {key: infos[key] for key in getattr(self._model, "cost_limits", None) or () if key in infos}
        actions = [take_row(episode.actions, t) for t in range(n)]
        return {
            "observations": [take_row(episode.observations, t) for t in range(n + 1)],
            "actions": actions if self._layout.tree.root.space.shape is not None else map(self._as_recorded, actions),
            "rewards": episode.rewards,
            "terminated": episode.terminations,
            "infos": [take_row(costs, t + 1) for t in range(n)],  # the first is that of the reset
            **{name: infos[key] for name, key in QUESTIONS.items() if key in infos},
        }

    def _as_recorded(self, action: Any) -> Any:
        """Mark an action that was recorded outside ``HybridActionWrapper``."""
        space = self._model.action_space
        is_flat = isinstance(action, np.ndarray) and action.shape == space.shape and action.dtype.kind == "f"
        # An array could be a bare Box's native action too. Then it is taken to be what the model's own env takes.
        is_native = space.native_space.shape == space.shape and getattr(self._model, "_native_actions", False)
        return action.view(_Flat) if is_flat and not is_native else action

    def _steps(self, episode: Mapping[str, Any], number: int) -> Iterator[Step]:
        with _place(f"episode {number}"):
            if missing := [key for key in _REQUIRED if key not in episode]:
                raise ValueError(f"{missing[0]!r} is missing. Give {', '.join(_REQUIRED)}, not {list(episode)}.")
            keys = (*_REQUIRED, "infos", *self._constraints.questions)
            rows = {key: _rows(key, episode[key]) for key in keys if key in episode}
            n = len(rows["actions"])
            for key, values in rows.items():
                if len(values) != n and (len(values) != n + 1 or key in ("rewards", "infos")):
                    raise ValueError(f"There are {n} actions and {len(values)} {key}. Give one for each step.")
        if not n:
            return
        ends = episode["terminated"] if "terminated" in episode else np.logical_not(episode.get("truncated", False))
        terminated = bool(np.ravel(ends)[-1])
        observations, infos = rows.pop("observations"), rows.pop("infos", [{}] * n)
        actions, rewards = rows.pop("actions"), rows.pop("rewards")
        seen = []
        for t in range(n if terminated else min(map(len, [observations, *rows.values()]))):
            with _place(f"episode {number}, step {t}"):
                seen.append(self._observe(observations[t], {name: answers[t] for name, answers in rows.items()}))
        n = min(n, len(seen) - (not terminated))  # a step needs what followed it, unless the episode ended there
        for t in range(n):
            with _place(f"episode {number}, step {t}"):
                flat, reward = self._encode(actions[t], seen[t]), _finite("the reward", rewards[t], ())
                costs = costs_in(infos[t], self._model)
            after, done = seen[min(t + 1, len(seen) - 1)], t == len(actions) - 1
            yield Step(seen[t], flat, flat, reward, after, done and terminated, done, t == n - 1, costs)

    def _observe(self, observation: Any, answers: dict[str, Any]) -> Any:
        space = self._model.observation_space
        if isinstance(self._native, spaces.Dict) and not isinstance(observation, Mapping):
            raise ValueError(f"The observation is a {type(observation).__name__}. Give a dict of {list(self._native)}.")
        for name in self._constraints.questions:
            if name not in answers and not (isinstance(observation, Mapping) and QUESTIONS[name] in observation):
                raise ValueError(f"The env has {name}(). Give each episode as a dict, with a list of its {name!r} too.")
        try:
            converted = self._inputs(observation, **answers)
            if not isinstance(space, spaces.Dict):
                return _in_space("the observation", converted, space)
            return {key: _in_space(f"the observation's {key!r}", converted[key], part) for key, part in space.items()}
        except KeyError as error:
            raise ValueError(f"The observation has no {error}.") from None

    def _encode(self, action: Any, observation: Any) -> np.ndarray:
        layout, entries = self._layout, {key: observation[key][None] for key in self._constraints.spaces}
        if isinstance(action, _Flat):
            self._constraints.decode(flat := np.asarray(action)[None].clip(-1, 1), entries)
            return flat[0]
        gaps: dict[Node, np.ndarray] = {}
        flat = self._constraints.encode([_filled(layout.tree.root, action, gaps)], entries)
        choices = layout.choices(flat) if gaps else None
        for node, empty in gaps.items():
            active = (layout.active_parameters if node.kind == "parameter" else layout.active_choices)(choices)[0]
            if (needed := np.flatnonzero(empty & active[node.first : node.first + node.size])).size:
                name = repr(node.element_path(needed[0])) if node.size > 1 else node.name
                raise ValueError(f"The action has no value for {name}, which is active on this step.")
        return flat[0]


def _native_observation_space(model: Any) -> spaces.Space:
    """The env's own, or without an env, the model's without its constraints."""
    if model.env is not None:
        return VecEnvReader(model.env).get("native_observation_space") or model.env.unwrapped.observation_space
    if (described := getattr(model, "_native_observations", None)) is not None:
        return build_space(described)
    space, added = model.observation_space, model.policy.spaces.constraints.spaces
    parts = {key: part for key, part in space.items() if key not in added} if added else {}
    return parts.get(OBSERVATION_KEY, spaces.Dict(parts)) if added else space


class _Flat(np.ndarray):
    """An action that needs no encoding."""


@contextmanager
def _place(place: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError, IndexError) as error:
        raise ValueError(f"The teacher's log is wrong in {place}. {textwrap.shorten(str(error), 240)}") from None


def _rows(key: str, values: Any) -> list[Any]:
    """A value for each step, from a sequence, or from a dict of sequences."""
    if not isinstance(values, Mapping):
        if not isinstance(values, Iterable):
            raise ValueError(f"{key!r} is {values!r}. Give a list, with an entry for each step.")
        return list(values)
    columns = {name: _rows(f"{key}.{name}", part) for name, part in values.items()}
    if len(lengths := set(map(len, columns.values()))) != 1:
        raise ValueError(f"The parts of {key!r} have {sorted(lengths)} entries. Give each one for every step.")
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _numbers(name: str, value: Any, shape: tuple[int, ...]) -> np.ndarray:
    try:
        return np.full(shape, np.nan) if value is None else np.asarray(value, np.float64).reshape(shape)
    except (TypeError, ValueError):
        raise ValueError(f"Expected {np.prod(shape, dtype=int)} number(s) for {name}, got {value!r}.") from None


def _finite(name: str, value: Any, shape: tuple[int, ...]) -> np.ndarray:
    numbers = _numbers(name, value, shape)
    if not np.isfinite(numbers).all():
        element = f", at [{np.flatnonzero(~np.isfinite(numbers))[0]}]" * (numbers.size > 1)
        raise ValueError(f"A number is missing or infinite in {name}{element}.")
    return numbers


def _in_space(name: str, value: Any, space: Any) -> np.ndarray:
    numbers = _finite(name, maybe_transpose(value, space) if np.ndim(value) == 3 else value, space.shape)
    cast = numbers.astype(space.dtype)
    # Many envs leave their Box's range, and train all the same
    if not isinstance(space, spaces.Box) and ((cast != numbers).any() or not space.contains(cast)):
        raise ValueError(f"The value {value} is out of range for {name}. Give one in {space}.")
    return cast


def _filled(node: Node, value: Any, gaps: dict[Node, np.ndarray]) -> Any:
    """An action with a valid value wherever it has NaN or None, or lacks a key. ``gaps`` gets those elements."""
    if isinstance(node.space, spaces.Dict):
        if not isinstance(value, Mapping | None):
            return value
        given = dict(value or {})
        return given | {key: _filled(child, given.get(key), gaps) for key, child in node.children.items()}
    if node.children:
        is_one_of = isinstance(node.space, spaces.OneOf)
        size = 2 if is_one_of else len(node.children)
        parts = [None] * size if value is None else list(value) if np.iterable(value) else [value]
        if len(parts) != size:
            return value
        if not is_one_of:
            return tuple(_filled(child, part, gaps) for child, part in zip(node.children.values(), parts, strict=True))
        index = _filled_leaf(node, parts[0], gaps)[0]
        return index, _filled(node.children[index], parts[1], gaps) if index in node.children else parts[1]
    return _filled_leaf(node, value, gaps)


def _filled_leaf(node: Node, value: Any, gaps: dict[Node, np.ndarray]) -> np.ndarray:
    numbers = _numbers(node.name, value, (node.size,))
    if not (empty := np.isnan(numbers)).any():
        return numbers
    gaps[node] = empty
    return np.where(empty, node.space.low.ravel() if node.kind == "parameter" else node.option_starts, numbers)
