"""The end of a graph: from a policy's own actions to the outputs, in the env's units."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.policies import ActorCriticPolicy
from torch.distributions import Bernoulli, Categorical

from sb3_hybrid.actions.constraints.masks import MASK_KEY, only_present
from sb3_hybrid.actions.constraints.moving_bounds import BOUNDS_KEY
from sb3_hybrid.actions.constraints.moving_totals import TOTALS_KEY
from sb3_hybrid.actions.layout.layout import Layout
from sb3_hybrid.actions.layout.tree import Node
from sb3_hybrid.agent.preprocessing import Tensors
from sb3_hybrid.distributions.tensor_layout import TensorLayout
from sb3_hybrid.onnx.ports import Port, port_name
from sb3_hybrid.policies.base import ConstrainedPolicy


class HybridDecoder:
    """
    Gives each leaf of the native action, in layout order.

    :param float32: Whether the outputs will be rounded to float32, and must stay within their bounds even so.
    """

    def __init__(self, layout: Layout, float32: bool):
        self.layout, self._float32 = layout, float32
        self._tensors = TensorLayout(layout)
        self.nodes = [node for node in layout.tree.nodes.values() if node.kind != "container"]
        self.paths = [node.path for node in self.nodes]
        self.ports = [
            Port.batched(port_name("action", node.path), node.space.dtype or np.int64, node.space.shape)
            for node in self.nodes
        ]
        #: The path of each choice, and its number of options.
        self.choices = [(choice.path, choice.n) for choice in layout.tree.visible_choices]

    def as_observed(self, constraints: Tensors, observation: Tensors) -> Tensors:
        """Return the constraints as the policy saw them in training: cut to what is declared, and to what is there."""
        layout, seen = self.layout, {key: value.long() for key, value in constraints.items()}
        for key, ends in (BOUNDS_KEY, (layout.low, layout.high)), (TOTALS_KEY, layout.declared_totals):
            if key in constraints:
                seen[key] = _clip(constraints[key], *map(th.tensor, ends))
        if layout.tree.hidden:
            present, tables = layout.entities.presence(observation, th), layout.entities.presence_tables()
            flags = (present[:, :1] | True).expand(-1, layout.routing.n_options)
            if MASK_KEY in constraints:
                flags = th.cat([constraints[MASK_KEY], flags[:, constraints[MASK_KEY].shape[1] :]], 1)
            seen[MASK_KEY] = only_present(th, flags, present, *map(th.tensor, tables)).long()
        return seen

    def __call__(self, flat: th.Tensor, constraints: Tensors) -> tuple[list[th.Tensor], th.Tensor]:
        """Return the outputs, and the option that each choice took."""
        bounds = constraints.get(BOUNDS_KEY)
        choices, values = self._tensors.decode_arrays(flat.clamp(-1, 1), bounds, constraints.get(TOTALS_KEY))
        return [self._leaf(node, choices, values, bounds) for node in self.nodes], choices

    def _leaf(self, node: Node, choices: th.Tensor, values: th.Tensor, bounds: th.Tensor | None) -> th.Tensor:
        shape, columns = (choices.shape[0], *(node.space.shape or ())), slice(node.first, node.first + node.size)
        if node.size == 0:
            return choices.new_zeros(shape)
        if node.kind == "parameter":
            value = self._rounded(node, values[:, columns], None if bounds is None else bounds[:, :, columns])
        elif isinstance(node.space, spaces.Box):  # a bool Box may pin an element
            low, high = (th.tensor(end.ravel().astype(np.int64)) for end in (node.space.low, node.space.high))
            value = low + choices[:, columns] * (high - low)
        else:
            value = choices[:, columns] + th.tensor(node.option_starts)
        return value.reshape(shape)

    def _rounded(self, node: Node, values: th.Tensor, bounds: th.Tensor | None) -> th.Tensor:
        """Keep rounding to the output's type from taking a parameter past a limit."""
        low, high = node.space.low.ravel(), node.space.high.ravel()
        if node.space.dtype.kind != "f":
            return _clip(values.long(), th.tensor(low.astype(np.int64)), th.tensor(high.astype(np.int64)))
        if node.space.dtype == np.float64:
            return _clip(values, *map(th.tensor, _float32_limits(low, high))) if self._float32 else values
        if bounds is None:
            return values
        rounded = values.to(th.tensor(low).dtype).double()
        step = rounded.abs() * float(np.finfo(node.space.dtype).eps) * (bounds[:, 0] < bounds[:, 1])
        return rounded - step * (rounded > bounds[:, 1]) + step * (rounded < bounds[:, 0])


class PlainDecoder:
    """Gives the one action of a plain SB3 policy, as its ``predict`` does."""

    def __init__(self, policy: Any, option_counts: list[int], float32: bool):
        self._space, self._squashed, self._float32 = policy.action_space, policy.squash_output, float32
        self.paths = [""]
        self.ports = [Port.batched("action", self._space.dtype, self._space.shape)]
        self.choices = [(f"[{i}]" if self._space.shape else "", n) for i, n in enumerate(option_counts)]

    def __call__(self, actions: th.Tensor, constraints: Tensors) -> tuple[list[th.Tensor], th.Tensor]:
        """Return the outputs, and the option that each choice took."""
        space = self._space
        actions = actions.reshape(-1, *space.shape)
        if isinstance(space, spaces.Box):
            limits = _float32_limits(space.low, space.high) if self._float32 else (space.low, space.high)
            low, high = map(th.tensor, limits)
            actions = low + (actions + 1) / 2 * (high - low) if self._squashed else actions
            actions = _clip(actions, low, high)
        return [actions], actions.reshape(actions.shape[0], -1).long()


def _clip(values: th.Tensor, low: th.Tensor, high: th.Tensor) -> th.Tensor:
    return th.minimum(th.maximum(values, low), high)


def _float32_limits(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Round limits inward to float32, so that a value clipped to them is within the real ones."""
    near_low, near_high = low.astype(np.float32), high.astype(np.float32)
    inner_low = np.where(near_low < low, np.nextafter(near_low, near_high), near_low)
    return inner_low, np.where(near_high > high, np.nextafter(near_high, inner_low), near_high)


def option_probabilities(
    policy: Any, arguments: tuple[Any, ...], keywords: dict[str, Any], choices: th.Tensor, counts: list[int]
) -> list[th.Tensor]:
    """
    Return ``(batch, n_options)`` for each choice, given the options that its leaders took.

    A policy with no distribution over options gives 1 to its pick.

    :param arguments: What the policy's ``_predict`` took: the observation, and an LSTM's state.
    :param keywords: What else it took: MaskablePPO's masks.
    :param choices: The option that each choice took.
    :param counts: How many options each has.
    """
    if isinstance(policy, ConstrainedPolicy) and policy.samples_choices:
        return list(policy.outputs(*arguments).scores.log_probs(choices)[:, : sum(counts)].exp().split(counts, 1))
    if isinstance(policy, ActorCriticPolicy | MaskableActorCriticPolicy):  # one of SB3's own
        result: Any = policy.get_distribution(*arguments, **keywords)
        distribution = result[0] if isinstance(policy, RecurrentActorCriticPolicy) else result
        parts = getattr(distribution, "distributions", None) or distribution.distribution
        if isinstance(parts, Bernoulli):
            return list(th.stack([1 - parts.probs, parts.probs], 2).unbind(1))
        if isinstance(parts, Categorical | list):
            return [part.probs for part in (parts if isinstance(parts, list) else [parts])]
    return [(choices[:, index, None] == th.arange(count)).float() for index, count in enumerate(counts)]
