"""One episode as a table in native units, and that table as CSV and as a figure."""

import math
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_hybrid.actions import HybridActionSpace
from sb3_hybrid.actions.constraints.constraints import Constraints
from sb3_hybrid.actions.layout.active_when import Rules
from sb3_hybrid.actions.layout.entities import Entities, parse_kinds
from sb3_hybrid.actions.layout.tree import Node, Tree
from sb3_hybrid.actions.wrappers.adapters import take_row
from sb3_hybrid.actions.wrappers.discovery import VecEnvReader, declared_entities
from sb3_hybrid.actions.wrappers.observed_rows import resolve_entities
from sb3_hybrid.evaluation.episodes.metrics import MetricRule
from sb3_hybrid.evaluation.episodes.players import Player
from sb3_hybrid.evaluation.episodes.playing import Agent, Step, envs_for, make_player, play
from sb3_hybrid.evaluation.episodes.success import SuccessRule
from sb3_hybrid.evaluation.plots.figures import COLORS, add_legend, new_figure, save_figure, style
from sb3_hybrid.files.text import spreadsheet_cell
from sb3_hybrid.files.writing import PathLike, atomic_write
from sb3_hybrid.stepping.making import EnvSource
from sb3_hybrid.stepping.native_view import ask_rule
from sb3_hybrid.utils.extras import require
from sb3_hybrid.utils.infos import SB3_INFO_KEYS, cells, element_names

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

_MAX_PANELS = 30
_PANELS_IN_A_ROW = 3
_MAX_LINES = len(COLORS)


def trace(
    model: Agent,
    env: EnvSource,
    seed: int | None = None,
    *,
    deterministic: bool = True,
    vec_normalize: VecNormalize | PathLike | None = None,
) -> "DataFrame":
    """
    Play one episode, and return a pandas ``DataFrame`` with a row for each step.

    The columns are ``action.<path>``, which is missing where it is inactive, the ``observation`` that was acted on,
    ``reward`` and ``info.<key>``, all in the env's own units. An array has a column for each element, such as
    ``observation[2]``. Observations and infos of more than 1,024 elements, such as images, are left out.

    :param model: Whatever :func:`evaluate` takes: a model, a rule or ``"random"``.
    :param env: As for :func:`evaluate`. Of a ``VecEnv``, the first env is traced.
    :param seed: Picks the episode: the first that :func:`evaluate` plays with this seed.
    :param deterministic: Whether to take the policy's best action, rather than sample one.
    :param vec_normalize: As for :func:`evaluate`.
    """
    pandas = require("pandas", "trace")
    with envs_for(env, 1, seed=seed) as envs:
        player = make_player(model, envs, deterministic=deterministic, vec_normalize=vec_normalize, warn=True)
        rows = _play_rows(player, _ActionColumns(model, envs if isinstance(envs, VecEnv) else player.env), seed)
    return pandas.DataFrame(rows).rename_axis("step")


def _play_rows(player: Player, describe: "_ActionColumns", seed: int | None) -> list[dict[str, Any]]:
    stepper, rows = player.stepper, []

    def start_row(venv: VecEnv, observations: Any, actions: Any) -> None:
        """Given what a VecEnv last showed, and is about to be given."""
        if is_game := venv.has_attr("game_roster"):
            (observation,) = venv.get_attr("observations", 0)  # of the agents that are there
        else:
            (observation,) = ask_rule(stepper, lambda _, observation: observation, observations, [0])
        space, action = venv.action_space, actions[0]
        if isinstance(space, HybridActionSpace) and isinstance(action, np.ndarray):
            constraints = Constraints.carried_by(venv.observation_space, space.layout)
            entries = {key: np.asarray(take_row(observations, 0)[key])[None] for key in constraints.spaces}
            (action,) = space.build_actions(*constraints.decode(action[None], entries))
        absent = set(action) - set(map(str, venv.get_attr("acting", 0)[0])) if is_game else ()
        rows.append(describe(action, absent) | dict(cells("observation", observation)))

    def end_row(step: Step) -> None:
        if not stepper.can_apply:
            start_row(player.env, step.observations, step.actions)
        info = {key: value for key, value in step.infos[0].items() if key not in SB3_INFO_KEYS}
        rows[-1] |= {"reward": float(step.rewards[0])} | dict(cells("info", info))

    def before_step(actions: Any) -> None:
        (observation,) = stepper.base.apply(lambda _, observation: observation, 0)
        start_row(player.env.unwrapped, [observation], actions)

    with ExitStack() as undo:
        if stepper.can_apply:  # beneath every VecEnv wrapper, so that nothing is normalised or stacked
            stepper.base.on_actions = before_step
            undo.callback(delattr, stepper.base, "on_actions")
        play(player, 1, SuccessRule(lambda episode: False), MetricRule(), seed=seed, on_step=end_row)
    return rows


def save_trace(table: "DataFrame", path: PathLike) -> None:
    """Write a trace as CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    text = table.astype(object).apply(lambda column: column.map(spreadsheet_cell)).to_csv(lineterminator="\r\n")
    with atomic_write(path) as file:
        file.write(text.encode())


def plot_trace(table: "DataFrame", path: PathLike | None = None) -> "Figure":
    """
    Draw the numbers of a trace against the step, and return the matplotlib figure.

    :param path: The image to write, if any. Its suffix gives the format.
    """
    pandas = require("pandas", "trace")
    columns = {}
    for name, column in table.items():
        values = pandas.to_numeric(column, errors="coerce").astype(float)
        if values.notna().any():
            columns[str(name)] = values.to_numpy()
    panels = _panels(list(columns))
    n_rows = math.ceil(len(panels) / _PANELS_IN_A_ROW)
    figure = new_figure(12, 1.9 * n_rows + 0.2)
    for number, (title, names) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(n_rows, _PANELS_IN_A_ROW, number)
        for name, color in zip(names, COLORS, strict=False):
            # With markers, since a parameter may be active for a single step
            label = name.removeprefix(title) if len(names) > 1 else None
            axes.plot(table.index, columns[name], ".-", drawstyle="steps-mid", color=color, linewidth=1, label=label)
        axes.set_xlim(-0.5, len(table) - 0.5)
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)
        style(axes, title, "step")
        add_legend(axes, fontsize=7, ncols=4)
    if path is not None:
        save_figure(figure, Path(path))
    return figure


def _panels(names: list[str]) -> dict[str, list[str]]:
    """The columns of each panel. Observations come last, and each has its own, as their units differ."""
    panels: dict[str, list[str]] = {}
    for name in sorted(names, key=lambda name: name.startswith("observation")):
        title = name if name.startswith("observation") else re.sub(r"\[\d+\]$", "", name)
        panels.setdefault(title, []).append(name)
    return {title: members[:_MAX_LINES] for title, members in list(panels.items())[:_MAX_PANELS]}


class _ActionColumns:
    """Turns a native action into cells, with NaN for what is inactive."""

    def __init__(self, model: Any, env: VecEnv) -> None:
        # A model knows the rules that were given to its wrapper, even when it plays on a raw env
        known = [getattr(owner, "action_space", None) for owner in (env, model, getattr(model, "policy", None))]
        if layouts := [space.layout for space in known if isinstance(space, HybridActionSpace)]:
            self._tree, self._rules = layouts[0].tree, layouts[0].rules
        else:
            self._tree, reader = Tree(env.action_space), VecEnvReader(env)
            declared = declared_entities(reader.get("entities"))
            observed = reader.get("observation_space") if declared else env.observation_space
            entities = Entities(self._tree, parse_kinds(resolve_entities(declared, observed)[0]))
            self._rules = Rules(self._tree, reader.get("active_when"), entities)

    def __call__(self, action: Any, absent: Iterable[str] = ()) -> dict[str, Any]:
        values = dict(_leaves(self._tree.root, action))
        taken = {
            node.first + element: value - start
            for node, elements in values.items()
            if node.kind != "parameter"
            for element, (value, start) in enumerate(zip(elements, node.option_starts, strict=True))
        }
        row, skipped = {}, {node for agent in absent for node in self._tree.nodes[agent].descendants()}
        for node in self._tree.nodes.values():
            names = element_names(f"action.{node.path}".rstrip("."), node.size)
            for element, rule in enumerate(self._rules.of_node(node)):
                active = all(
                    taken.get(choice) in options for choice, options in self._rules.visible(self._rules.complete(rule))
                )
                row[names[element]] = values[node][element] if active and node not in skipped else math.nan
        return row


def _leaves(node: Node, value: Any) -> Iterator[tuple[Node, list[Any]]]:
    if isinstance(node.space, spaces.OneOf):
        index, branch = value
        yield node, [int(index)]
        yield from _leaves(node.children[int(index)], branch)
    elif node.kind == "container":
        for key, child in node.children.items():
            yield from _leaves(child, value[key])
    else:
        yield node, np.ravel(value).astype(float if node.kind == "parameter" else int).tolist()
