"""The way from an env's raw observations to a policy's inputs."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space

from sb3_hybrid.actions import HybridActionSpace
from sb3_hybrid.actions.constraints.constraints import Constraints
from sb3_hybrid.actions.constraints.masks import MASK_KEY, has_mask
from sb3_hybrid.actions.layout.schema import build_space, describe_space
from sb3_hybrid.actions.wrappers.lists import pad, padded_space
from sb3_hybrid.actions.wrappers.observations import OBSERVATION_KEY, ObservationAdapter
from sb3_hybrid.agent.preprocessing import (
    Normalize,
    Shapes,
    Stack,
    Step,
    Tensors,
    Transpose,
    build_step,
    by_key,
    complete,
    shapes_after,
)

Arrays = dict[str, np.ndarray]
Ranges = dict[str, tuple[np.ndarray, np.ndarray]]


class Leaf(NamedTuple):
    """
    One array of an observation.

    :param address: The keys and positions that lead to it in a raw observation.
    :param raw: Its space in the env.
    :param converted: Its space behind ``HybridActionWrapper``.
    """

    address: tuple[Any, ...]
    raw: Any
    converted: Any


class Inputs:
    """
    Does what the wrappers did in training: convert, and then transpose, normalise and stack.

    :param raw_space: The env's observation space.
    :param policy_space: The policy's.
    :param action_space: The policy's, which tells its masks and bounds from the rest of its observations.
    :param steps: The work of the VecEnv wrappers, innermost first. SB3's own transposing may be left out.
    :param normalize: A normalisation that is not among the steps. It goes where its shapes fit.
    """

    def __init__(
        self,
        raw_space: spaces.Space,
        policy_space: spaces.Space,
        action_space: spaces.Space,
        steps: Sequence[Step] = (),
        normalize: Normalize | None = None,
    ):
        self.raw_space, self.policy_space = raw_space, policy_space
        constraint_keys = constraint_spaces(policy_space, action_space)
        expected = {key: space.shape for key, space in by_key(policy_space).items() if key not in constraint_keys}
        self.leaves = _find_leaves(padded_space(raw_space), constraint_keys)
        self._adapter = ObservationAdapter(spaces.Dict([(key, leaf.raw) for key, leaf in self.leaves.items()]))
        self._shapes: Shapes = {key: leaf.converted.shape for key, leaf in self.leaves.items()}
        fits = self._shapes.keys() == expected.keys()
        self.steps = complete(steps, normalize, self._shapes, expected) if fits else []
        if shapes_after(self.steps, self._shapes) != expected:
            raise ValueError(
                f"The policy takes observations in {policy_space}, but the env gives them in {raw_space}. "
                "Pass an env like the one it was trained on, with any VecFrameStack."
            )
        self.stack = next((step for step in self.steps if isinstance(step, Stack)), None)
        self.normalize = next((step for step in self.steps if isinstance(step, Normalize)), None)
        #: The lowest and highest raw values met in training, for the leaves where they are known.
        self.ranges: Ranges = {}

    def read(self, observation: Any) -> tuple[Arrays, bool]:
        """Return each leaf of a raw observation with a batch axis, and whether it came with one."""
        arrays, batches, observation = {}, set(), pad(self.raw_space, observation)
        for key, leaf in self.leaves.items():
            try:
                value = np.asarray(_follow(observation, leaf.address), leaf.raw.dtype)
            except (LookupError, TypeError, ValueError):
                raise self._misfit(f"{key!r} is missing or is not an array") from None
            shape = leaf.raw.shape
            if value.ndim and value.shape[1:] == shape:
                batches.add(len(value))
            elif value.shape == shape or value.size == 1 == np.prod(shape):
                batches.add(0)
                value = value.reshape(1, *shape)
            else:
                raise self._misfit(f"{key!r} has shape {value.shape}")
            arrays[key] = value
        if len(batches) > 1:
            raise self._misfit("its parts have different batch sizes")
        return arrays, batches != {0}

    def convert(self, raw: Arrays) -> Arrays:
        """Return a batch of raw leaves as ``HybridActionWrapper`` gives them."""
        return raw | self._adapter.convert_batch(raw)

    def preprocess(self, values: Tensors, frames: Tensors) -> tuple[Tensors, Tensors]:
        """Take converted leaves through the steps. Return the policy's inputs, and the next call's ``frames``."""
        for step in self.steps:
            if isinstance(step, Stack):
                frames = step(values, frames)
                values = values | frames
            else:
                values = step(values)
        return values, frames

    def assemble(self, parts: dict[str, Any]) -> Any:
        """Return the policy's inputs in the form that it takes."""
        return parts if isinstance(self.policy_space, spaces.Dict) else parts[OBSERVATION_KEY]

    def blank_frames(self, batch_size: int) -> Arrays:
        """The stacked frames before an episode's first observation. Empty if the model stacks none."""
        if self.stack is None:
            return {}
        shapes = shapes_after(self.steps[: self.steps.index(self.stack) + 1], self._shapes)
        return {key: np.zeros((batch_size, *shapes[key]), dtype) for key, dtype in self.stack.dtypes.items()}

    def to_raw(self, key: str, value: np.ndarray, before: Step | None = None) -> np.ndarray:
        """
        Undo the transposing and stacking of one array, keeping its newest frame.

        :param before: The step whose input ``value`` is shaped like. By default, it is shaped like the policy's.
        """
        for step in reversed(self.steps if before is None else self.steps[: self.steps.index(before)]):
            if isinstance(step, Transpose) and key in step.keys:
                value = np.moveaxis(value, 0, -1)
            elif isinstance(step, Stack) and key in step.channels_order:
                value = np.split(value, step.n_frames, step.axis(key))[-1]
        return value.reshape(self.leaves[key].raw.shape)

    def set_ranges(self, met_by_policy: Ranges) -> None:
        """Take the ranges of the policy's inputs. Behind a ``VecNormalize``, they say nothing exact of raw values."""
        normalized = () if self.normalize is None else self.normalize.moments
        self.ranges = {
            key: (self.to_raw(key, np.asarray(low)), self.to_raw(key, np.asarray(high)))
            for key, (low, high) in met_by_policy.items()
            if key in self.leaves and key not in normalized and not is_image_space(self.leaves[key].raw)
            if np.size(low) and np.isfinite([low, high]).all()
        }

    def _misfit(self, problem: str) -> ValueError:
        return ValueError(
            f"The observation does not fit {self.raw_space}: {problem}. Pass an observation of the raw env, of the "
            "size that it was trained on; an agent with entities takes another size with load_from_hub(..., env=env). "
            "Note that reset() returns (observation, info)."
        )

    def describe(self) -> dict[str, Any]:
        return {
            "raw_space": describe_space(self.raw_space),
            "policy_space": describe_space(self.policy_space),
            "steps": [step.describe() for step in self.steps],
            "ranges": {key: {"low": low.tolist(), "high": high.tolist()} for key, (low, high) in self.ranges.items()},
        }

    @classmethod
    def from_description(cls, description: dict[str, Any], action_space: spaces.Space) -> "Inputs":
        raw_space, policy_space = build_space(description["raw_space"]), build_space(description["policy_space"])
        if "steps" not in description:
            return cls(raw_space, policy_space, action_space, (), _version_1_statistics(description, policy_space))
        inputs = cls(raw_space, policy_space, action_space, [build_step(each) for each in description["steps"]])
        for key, ends in description["ranges"].items():
            low, high = np.array([ends["low"], ends["high"]], np.float64).reshape(2, *inputs.leaves[key].raw.shape)
            inputs.ranges[key] = low, high
        return inputs


def constraint_spaces(observation_space: spaces.Space, action_space: spaces.Space) -> dict[str, spaces.Space]:
    """The entries of a policy's observations that carry masks and moving bounds."""
    if not isinstance(action_space, HybridActionSpace):
        return {}
    return Constraints.carried_by(observation_space, action_space.layout).spaces


def _find_leaves(raw_space: spaces.Space, constraint_keys: Collection[str]) -> dict[str, Leaf]:
    adapter = ObservationAdapter(raw_space)
    addresses, converted = adapter.addresses, by_key(adapter.space)
    if has_mask(raw_space):  # the adapter takes the mask out, but a plain SB3 model observes it
        addresses[MASK_KEY], converted[MASK_KEY] = (MASK_KEY,), by_key(raw_space)[MASK_KEY]
    return {
        key: Leaf(at, _follow(raw_space, at), converted[key])
        for key, at in addresses.items()
        if key not in constraint_keys
    }


def _version_1_statistics(description: dict[str, Any], policy_space: spaces.Space) -> Normalize | None:
    """Version 1 has no list of steps, and its statistics have the shapes of the policy's inputs."""
    if (normalization := description["normalization"]) is None:
        return None
    parts = by_key(policy_space)
    statistics = {key: each | {"shape": parts[key].shape} for key, each in normalization["statistics"].items()}
    return Normalize.from_description(normalization | {"statistics": statistics})


def _follow(tree: Any, address: tuple[Any, ...]) -> Any:
    for key in address:
        tree = tree[key]
    return tree
