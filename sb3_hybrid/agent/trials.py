"""Made-up inputs, always the same, on which a saved or exported copy of an agent must act as the agent does."""

from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_hybrid.actions.layout.layout import Layout
from sb3_hybrid.agent.actions import PlainActions
from sb3_hybrid.agent.agent import Agent
from sb3_hybrid.agent.inputs import Arrays
from sb3_hybrid.agent.preprocessing import by_key


def trial_batch(agent: Agent, size: int) -> tuple[Arrays, Arrays]:
    """Return plausible raw leaves, and masks and bounds that leave a legal action."""
    generator, actions = np.random.default_rng(0), agent.actions
    leaves = {key: _values(agent, key, size, generator) for key in agent.inputs.leaves}
    if not actions.constraint_spaces:
        return leaves, {}
    masks: list[Any]
    if isinstance(actions, PlainActions):
        counts = actions.option_counts
        masks = [[_flags([n], [generator.integers(n)], generator) for n in counts] for _ in range(size)]
        return leaves, actions.read_constraints(None, masks, None, size)
    layout, constraints = actions.layout, actions.constraints
    n_masked = 0 if constraints.masks is None else constraints.masks.n_covered
    masks = [_masks(layout, n_masked, generator) for _ in range(size)]
    return leaves, constraints.read_batch(masks, [_bounds(layout, generator) for _ in range(size)])


def usual_values(agent: Agent, key: str) -> tuple[np.ndarray, np.ndarray] | None:
    """The mean and the standard deviation of a raw leaf, if the agent normalises it."""
    inputs, normalizer = agent.inputs, getattr(agent.policy, "normalizer", None)
    if inputs.normalize is not None and key in inputs.normalize.moments:
        mean, variance = (inputs.to_raw(key, each, before=inputs.normalize) for each in inputs.normalize.moments[key])
    elif normalizer is not None and key in normalizer.slices and normalizer.count > 0:
        shape = by_key(inputs.policy_space)[key].shape
        moments = (each[normalizer.slices[key]].cpu().numpy() for each in (normalizer.mean, normalizer.variance))
        mean, variance = (inputs.to_raw(key, each.reshape(shape)) for each in moments)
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
    summed, bounds = [total.node for total in layout.sums], {}
    for node in layout.tree.of_kind("parameter"):
        if node.size and node not in summed:
            ends = generator.uniform(node.space.low, node.space.high, (2, *node.space.shape))
            bounds[node.path] = np.sort(ends, 0).astype(node.space.dtype)
    return bounds
