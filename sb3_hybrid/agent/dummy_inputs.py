"""Made-up inputs, always the same, on which a saved or exported copy of an agent must act as the agent does."""

from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_hybrid.actions.layout.layout import Layout
from sb3_hybrid.actions.layout.tree import split_part
from sb3_hybrid.agent.actions import HybridActions, PlainActions
from sb3_hybrid.agent.agent import Agent
from sb3_hybrid.agent.inputs import Arrays
from sb3_hybrid.agent.preprocessing import by_key

N_TRIED_ACTIONS = 4


def dummy_batch(agent: Agent, size: int) -> tuple[Arrays, Arrays]:
    """Return plausible raw leaves, and masks and bounds that leave a legal action."""
    generator, actions = np.random.default_rng(0), agent.actions
    leaves = {key: _values(agent, key, size, generator) for key in agent.inputs.leaves}
    if not actions.constraint_spaces:
        return leaves, {}
    masks: list[Any]
    if isinstance(actions, PlainActions):
        counts = actions.option_counts
        masks = [[_flags([n], [generator.integers(n)], generator) for n in counts] for _ in range(size)]
        return leaves, actions.read_constraints({"action_masks": masks}, leaves, size, None)
    layout, constraints = actions.layout, actions.constraints
    n_masked = 0 if constraints.masks is None else min(constraints.masks.n_covered, layout.tree.n_visible)
    makers = {"action_masks": partial(_masks, layout, n_masked), "action_bounds": partial(_bounds, layout)}
    makers["action_totals"] = partial(_totals, layout)
    answers = {name: [makers[name](generator) for _ in range(size)] for name in constraints.questions}
    for kind in layout.entities.kinds.values():
        if kind.present is None:
            continue
        key, numbers = split_part(kind.present)
        leaves[key].reshape(size, -1)[:, numbers] = generator.random((size, kind.count)) < 0.8
        if kind.links is not None:
            _make_graphs(leaves[key], leaves[kind.links], generator)
    return leaves, _playable(agent, leaves, answers)


def _make_graphs(present: np.ndarray, links: np.ndarray, generator: np.random.Generator) -> None:
    """Have edges join nodes that are there, and leave some out."""
    for flags, ends in zip(present, links, strict=True):
        ends[:] = generator.choice(np.flatnonzero(flags), ends.shape) if flags.any() else -1
        ends[generator.integers(min(len(ends), 4 * len(flags)) + 1) :] = -1


def _playable(agent: Agent, leaves: Arrays, answers: dict[str, list[Any]]) -> Arrays:
    """The entries for these answers. A row that leaves no action has every entity there and nothing restricted."""
    assert isinstance(agent.actions, HybridActions)
    constraints, rows, generator = agent.actions.constraints, [], np.random.default_rng(0)
    for row in range(len(next(iter(leaves.values())))):
        own = {key: values[row : row + 1] for key, values in leaves.items()}
        try:
            rows.append(
                constraints.read({name: [each[row]] for name, each in answers.items()}, agent.inputs.convert(own))
            )
            for _ in range(N_TRIED_ACTIONS if constraints.layout.totals else 0):
                constraints.decode(constraints.sample(generator, 1, rows[row]), rows[row])
        except ValueError:
            for key, numbers in (
                split_part(kind.present) for kind in constraints.layout.entities.kinds.values() if kind.present
            ):
                own[key].reshape(1, -1)[:, numbers] = 1
            rows[row:] = [constraints.read({name: [{}] for name in answers}, agent.inputs.convert(own))]
    return {key: np.concatenate([entries[key] for entries in rows]) for key in constraints.spaces}


def usual_values(agent: Agent, key: str) -> tuple[np.ndarray, np.ndarray] | None:
    """The mean and the standard deviation of a raw leaf, if the agent normalises it."""
    inputs, normalizer = agent.inputs, getattr(agent.policy, "normalizer", None)
    if inputs.normalize is not None and key in inputs.normalize.moments:
        mean, variance = (inputs.to_raw(key, each, before=inputs.normalize) for each in inputs.normalize.moments[key])
    elif normalizer is not None and key in normalizer.slices and normalizer.count > 0:
        shape = by_key(inputs.policy_space)[key].shape
        middle, spread = normalizer.usual_values(key)
        mean, variance = (inputs.to_raw(key, each.reshape(shape)) for each in (middle, spread**2))
    else:
        return None
    return mean, np.sqrt(variance)


def _values(agent: Agent, key: str, size: int, generator: np.random.Generator) -> np.ndarray:
    space = deepcopy(agent.inputs.leaves[key].raw)
    usual = usual_values(agent, key)
    if not isinstance(space, spaces.Box) or (np.dtype(space.dtype).kind != "f" and usual is None):
        space.seed(int(generator.integers(2**31)))
        return np.array([space.sample() for _ in range(size)], space.dtype)
    # A Box's own samples are huge where its bounds are nominal
    mean, deviation = usual or (0.0, 1.0)
    values = generator.normal(mean, deviation, (size, *space.shape))
    return values.clip(space.low, space.high).astype(space.dtype)


def _masks(layout: Layout, n_masked: int, generator: np.random.Generator) -> dict[str, np.ndarray]:
    choices = layout.tree.choices
    legal = [generator.integers(choice.n) for choice in choices]
    for each in layout.all_different:
        for choice, option in zip(each.choices, generator.permutation(each.options.shape[1]), strict=False):
            legal[choice] = option
    masks = {}
    for index, choice in enumerate(choices[:n_masked]):
        axes = (*layout.draw_order.declared.get(index, ()), index)
        masks[choice.path] = _flags([choices[each].n for each in axes], [legal[each] for each in axes], generator)
    return masks


def _flags(shape: list[int], legal: list[Any], generator: np.random.Generator) -> np.ndarray:
    flags = generator.integers(2, size=shape, dtype=bool)
    flags[tuple(legal)] = True
    return flags


def _bounds(layout: Layout, generator: np.random.Generator) -> dict[str, Any]:
    """A Box with a total keeps its declared range, within which the total can be met."""
    summed, bounds = [total.node for total in layout.totals], {}
    for node in layout.tree.of_kind("parameter"):
        if node.size and node not in summed:
            ends = generator.uniform(node.space.low, node.space.high, (2, *node.space.shape))
            bounds[node.path] = np.sort(ends, 0).astype(node.space.dtype)
    return bounds


def _totals(layout: Layout, generator: np.random.Generator) -> dict[str, Any]:
    return {total.path: (total.least, generator.uniform(total.least, total.most)) for total in layout.totals}
