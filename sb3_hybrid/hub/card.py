"""The model card."""

import re
from collections.abc import Collection
from enum import Enum
from typing import Any

import numpy as np
import yaml
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.type_aliases import TrainFreq

from sb3_hybrid.actions.layout.table import HEADER, table_rows
from sb3_hybrid.agent import catalog
from sb3_hybrid.agent.actions import HybridActions
from sb3_hybrid.agent.agent import Agent
from sb3_hybrid.agent.description import ARCHIVE, DESCRIPTION, WEIGHTS
from sb3_hybrid.agent.inputs import Inputs
from sb3_hybrid.agent.training import hyperparameters, sample_schedule
from sb3_hybrid.evaluation import EpisodeStats
from sb3_hybrid.evaluation.episodes.metrics import MetricRule
from sb3_hybrid.files.text import code, one_line, prose, python_block, table
from sb3_hybrid.hub.privacy import without_paths

CARD = "README.md"
PLOT = "training.png"
REPLAY = "replay.mp4"
RESULTS = "results.json"
STATISTICS = "vecnormalize.pkl"

MAX_OBSERVATION_ROWS = 40

_REDUCTIONS = {"sum": "episode total", "mean": "mean a step", "max": "episode maximum", "last": "last value"}


def write_card(
    model: BaseAlgorithm,
    agent: Agent,
    description: dict[str, Any],
    stats: EpisodeStats,
    measured: MetricRule,
    deterministic: bool,
    about: str | None,
    snippet: str,
    files: Collection[str],
) -> bytes:
    """
    :param description: The agent's description.
    :param measured: What the metrics of ``stats`` are.
    :param about: The user's own words.
    :param files: The names of the other files in the repository.
    """
    algorithm, env_id = description["algorithm"], description["env"]["id"]
    task = "a custom env" if env_id is None else code(env_id)
    kind = "A hybrid-action policy" if isinstance(agent.actions, HybridActions) else "A policy"
    if description["needs_code"]:
        safety = f"This agent uses custom code ({code(description['needs_code'])}), so loading it unpickles `{ARCHIVE}`"
        safety += ", which can run any code. Do so only if you trust its author."
    else:
        safety = f"This reads `{DESCRIPTION}` and `{WEIGHTS}`, and unpickles nothing."
    pickles = f"`{ARCHIVE}` with `{algorithm}.load`"
    pickles += f" and `{STATISTICS}` with `VecNormalize.load`" * (STATISTICS in files)
    further = "To train further," if description["needs_code"] else "To train further, use `sb3-hybrid pull`, or"
    blocks = [
        f"---\n{yaml.safe_dump(_metadata(algorithm, env_id, stats), sort_keys=False)}---",
        f"# {algorithm} on {task}",
        f"{kind}, trained for {model.num_timesteps:,} steps with Stable-Baselines3 and shared with sb3-hybrid.",
        prose(about or ""),
        "## Results",
        f"From {stats.n_episodes} fresh episodes, with {'deterministic' if deterministic else 'sampled'} actions.",
        table(("measure", "value"), _results(stats, measured)),
        f"![Training curves]({PLOT})" * (PLOT in files),
        "## Usage",
        "sb3-hybrid is on no package index. In a copy of its source, install it with `pip install . safetensors`.",
        python_block(snippet),
        safety,
        f"{further} open {pickles}. SB3's files are pickles, which can run any code.",
        "## Observations",
        *_observations(agent.inputs),
        "## Action space",
        _actions(agent),
        "## Hyperparameters",
        table(("name", "value"), ((code(name), code(value)) for name, value in _settings(model).items())),
    ]
    return "\n\n".join(filter(None, blocks)).encode() + b"\n"


def _settings(model: BaseAlgorithm) -> dict[str, str]:
    values = hyperparameters(catalog.algorithm_of(model), vars(model))
    values |= {"n_envs": model.n_envs, "policy_kwargs": model.policy_kwargs}
    return {name: _show(value) for name, value in sorted(values.items()) if value is not None}


def _observations(inputs: Inputs) -> list[str]:
    rows: list[tuple[str, ...]] = []
    for key, leaf in inputs.leaves.items():
        met, space = inputs.ranges.get(key), leaf.raw
        rows.append((key, str(space.shape), str(space.dtype), _declared(space), "" if met is None else _span(*met)))
        # One span for features in different units says little
        if met is not None and 1 < met[0].size <= MAX_OBSERVATION_ROWS - len(rows):
            for at in np.ndindex(space.shape):
                spans = _span(space.low[at], space.high[at]), _span(met[0][at], met[1][at])
                rows.append((f"{key}{list(at)}", "", "", *spans))
    header = ("name", "shape", "type", "declared range", "range met in training")[: 5 if inputs.ranges else 4]
    blocks = [table(header, ([code(cell) for cell in row[: len(header)]] for row in rows))]
    if inputs.stack is not None:
        blocks.append(f"The agent stacks the last {inputs.stack.n_frames} observations itself, in its `state`.")
    return blocks


def _declared(space: Any) -> str:
    if isinstance(space, spaces.Box):
        return _span(space.low, space.high) if space.low.size else ""
    if isinstance(space, spaces.MultiBinary):
        return "[0, 1]"
    return _span(space.start, space.start + (space.n if isinstance(space, spaces.Discrete) else space.nvec) - 1)


def _span(low: np.ndarray, high: np.ndarray) -> str:
    return f"[{float(np.min(low)):.6g}, {float(np.max(high)):.6g}]"


def _actions(agent: Agent) -> str:
    if not isinstance(agent.actions, HybridActions):
        return code(agent.action_space)
    return table(HEADER, ([code(cell) for cell in row] for row in table_rows(agent.actions.layout)))


def _metadata(algorithm: str, env_id: str | None, stats: EpisodeStats) -> dict[str, Any]:
    name = one_line(env_id or "custom")
    slug = _slug(name.rpartition("/")[2])
    own = {"mean_reward": stats.returns.mean, "std_reward": stats.returns.std, "success_rate": stats.success_rate}
    values = [*own.items(), *((key, statistic.mean) for key, statistic in stats.metrics.items())]
    metrics = [
        {"type": _slug(key), "name": one_line(key), "value": float(f"{value:.6g}"), "verified": False}
        for key, value in values
        if value is not None and np.isfinite(value)
    ]
    result = {
        "task": {"type": "reinforcement-learning", "name": "reinforcement-learning"},
        "dataset": {"type": slug, "name": name},
        "metrics": metrics,
    }
    return {
        # With "stable-baselines3" here or as a tag, the Hub shows code for huggingface_sb3, which cannot run the agent
        "library_name": "sb3-hybrid",
        "pipeline_tag": "reinforcement-learning",
        "tags": ["reinforcement-learning", "deep-reinforcement-learning", "sb3-hybrid", slug],
        **({"model-index": [{"name": algorithm, "results": [result]}]} if metrics else {}),
    }


def _slug(name: str) -> str:
    """The Hub takes any text as a name, but only an id as a type or a tag."""
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", name).strip("-.")[:90] or "custom"


def _results(stats: EpisodeStats, measured: MetricRule) -> list[tuple[str, str]]:
    rows = [("return", str(stats.returns)), ("episode length", str(stats.lengths))]
    if stats.success_interval is not None:
        low, high = stats.success_interval
        rows.insert(0, ("success rate", f"{stats.success_rate:.1%} (95% interval: {low:.1%} to {high:.1%})"))
    for name, statistic in stats.metrics.items():
        key, reduction = measured.sources[name]
        limit = f" (limit: {measured.limits[name]:g})" if name in measured.limits else ""
        rows.append((f"{code(key)}, {_REDUCTIONS[reduction]}", f"{statistic}{limit}"))
    return rows


def _show(value: Any, is_argument: bool = True) -> str:
    """A value as text. An object shows only its type, since its ``repr`` could hold anything."""
    value = without_paths(value.tolist() if isinstance(value, np.ndarray | np.generic) else value)
    if isinstance(value, TrainFreq):
        return f"({value.frequency}, {value.unit.value!r})"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_show(key, False)}: {_show(each, False)}" for key, each in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(_show(each, False) for each in value) + "]"
    if value is None or (isinstance(value, str | int | float) and not isinstance(value, Enum)):
        return repr(value)
    if is_argument and (values := sample_schedule(value)) is not None:
        return f"{values[0]:g}" if len(values) == 1 else f"a schedule from {values[0]:g} to {values[-1]:g}"
    return getattr(value, "__name__", type(value).__name__)
