"""What SB3's VecEnv wrappers do to observations, as plain data. It works on tensors, so ONNX graphs share it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize, VecTransposeImage

from sb3_hybrid.actions.wrappers.observations import OBSERVATION_KEY

Shapes = dict[str, tuple[int, ...]]
Tensors = dict[str, th.Tensor]


def by_key(value: Any) -> dict[str, Any]:
    """The parts of a Dict space or a dict. Anything else is one part, called ``"observation"``."""
    return dict(value.items()) if isinstance(value, dict | spaces.Dict) else {OBSERVATION_KEY: value}


@dataclass(eq=False)
class Transpose:
    """``VecTransposeImage``: moves the channels of these images to the front."""

    keys: list[str]

    @classmethod
    def like(cls, wrapper: VecTransposeImage) -> "Transpose":
        return cls([] if wrapper.skip else getattr(wrapper, "image_space_keys", [OBSERVATION_KEY]))

    def shapes(self, shapes: Shapes) -> Shapes:
        return shapes | {key: shapes[key][-1:] + shapes[key][:-1] for key in self.keys}

    def __call__(self, values: Tensors) -> Tensors:
        return values | {key: values[key].permute(0, 3, 1, 2) for key in self.keys}

    def describe(self) -> dict[str, Any]:
        return {"type": "transpose", "keys": self.keys}


@dataclass(eq=False)
class Normalize:
    """``VecNormalize``, frozen. ``moments`` holds the mean and the variance of each key that it normalises."""

    moments: dict[str, np.ndarray]
    clip: float
    epsilon: float

    def __post_init__(self) -> None:
        for key, (mean, variance) in self.moments.items():
            if not (np.isfinite(mean) & np.isfinite(variance) & (variance >= 0)).all():
                raise ValueError(f"The VecNormalize statistics of {key!r} are NaN or out of range. Use earlier ones.")

    @classmethod
    def like(cls, wrapper: VecNormalize) -> "Normalize":
        for name in "normalize_obs", "_normalize_obs":
            if getattr(type(wrapper), name) is not getattr(VecNormalize, name):
                raise ValueError(
                    f"{type(wrapper).__name__} normalises in its own way, which cannot be shared. Use VecNormalize."
                )
        moments = {key: np.array([each.mean, each.var], np.float64) for key, each in by_key(wrapper.obs_rms).items()}
        return cls(moments, float(wrapper.clip_obs), float(wrapper.epsilon))

    @classmethod
    def from_description(cls, description: Mapping[str, Any]) -> "Normalize":
        moments = {
            key: np.array([each["mean"], each["variance"]], np.float64).reshape(2, *each["shape"])
            for key, each in description["statistics"].items()
        }
        return cls(moments, float(description["clip"]), float(description["epsilon"]))

    def fits(self, shapes: Shapes) -> bool:
        return all(shapes.get(key) == each.shape[1:] for key, each in self.moments.items())

    def shapes(self, shapes: Shapes) -> Shapes:
        if not self.fits(shapes):
            raise ValueError(f"The VecNormalize statistics do not fit observations of the shapes {shapes}")
        return shapes

    def __call__(self, values: Tensors) -> Tensors:
        normalized = {}
        for key, (mean, variance) in self.moments.items():
            value = (values[key].double() - th.tensor(mean)) / th.tensor(np.sqrt(variance + self.epsilon))
            normalized[key] = value.float().clamp(-self.clip, self.clip)
        return values | normalized

    def describe(self) -> dict[str, Any]:
        statistics = {
            key: {"shape": list(mean.shape), "mean": mean.ravel().tolist(), "variance": variance.ravel().tolist()}
            for key, (mean, variance) in self.moments.items()
        }
        return {"type": "normalize", "clip": json_float(self.clip), "epsilon": self.epsilon, "statistics": statistics}


@dataclass(eq=False)
class Stack:
    """``VecFrameStack``: joins the last frames of each key on its first or last axis. Episodes start with zeros."""

    n_frames: int
    channels_order: dict[str, str]
    dtypes: dict[str, str]

    @classmethod
    def like(cls, wrapper: VecFrameStack) -> "Stack":
        whole = wrapper.stacked_obs
        parts = by_key(getattr(whole, "sub_stacked_observations", whole))
        return cls(
            int(whole.n_stack),
            {key: "first" if part.channels_first else "last" for key, part in parts.items()},
            {key: str(part.stacked_obs.dtype) for key, part in parts.items()},
        )

    def axis(self, key: str) -> int:
        """The axis along which one observation is stacked."""
        return {"first": 0, "last": -1}[self.channels_order[key]]

    def shapes(self, shapes: Shapes) -> Shapes:
        stacked = {key: list(shapes[key]) for key in self.channels_order}
        for key, shape in stacked.items():
            shape[self.axis(key)] *= self.n_frames
        return shapes | {key: tuple(shape) for key, shape in stacked.items()}

    def __call__(self, values: Tensors, frames: Tensors) -> Tensors:
        """Return the new stack of each key, given its last one."""
        stacks = {}
        for key, stack in frames.items():
            axis = 1 if self.axis(key) == 0 else -1
            depth = values[key].shape[axis]
            kept = stack.narrow(axis, depth, stack.shape[axis] - depth)
            stacks[key] = th.cat([kept, values[key].to(stack.dtype)], axis)
        return stacks

    def describe(self) -> dict[str, Any]:
        return {"type": "stack", **vars(self)}


Step = Transpose | Normalize | Stack


def build_step(description: Mapping[str, Any]) -> Step:
    """Rebuild a step from the result of its ``describe``."""
    match description["type"]:
        case "transpose":
            return Transpose(list(description["keys"]))
        case "stack":
            return Stack(int(description["n_frames"]), dict(description["channels_order"]), dict(description["dtypes"]))
        case "normalize":
            return Normalize.from_description(description)
    raise ValueError(f"it names the step {description['type']!r}, which this sb3-hybrid does not know")


def shapes_after(steps: Iterable[Step], shapes: Shapes) -> Shapes:
    for step in steps:
        shapes = step.shapes(shapes)
    return shapes


def complete(steps: Sequence[Step], normalize: Normalize | None, start: Shapes, end: Shapes) -> list[Step]:
    """
    Add the steps whose place the shapes tell: SB3's own transposing of images, and the normalisation.

    :param start: The shapes of the env's observations.
    :param end: The shapes of the policy's.
    """
    steps, shapes = list(steps), shapes_after(steps, start)
    if images := [key for key, shape in shapes.items() if len(shape) == 3 and end.get(key, shape) != shape]:
        steps.append(Transpose(images))
    if normalize is None:
        return steps
    for place in range(len(steps) + 1):
        if normalize.fits(shapes_after(steps[:place], start)):
            return [*steps[:place], normalize, *steps[place:]]
    found = {key: each.shape[1:] for key, each in normalize.moments.items()}
    raise ValueError(
        f"The VecNormalize statistics, of the shapes {found}, do not fit observations of the shapes {start}. "
        "Pass the statistics of this model, and an env like the one it was trained on, with any VecFrameStack."
    )


def json_float(value: float) -> float | str:
    """An infinity as a string, which ``float`` reads back. JSON has no such number."""
    return float(value) if np.isfinite(value) else str(value)
