"""Turn the observations that come with hybrid envs into ones that SB3 accepts."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from sb3_hybrid.actions.constraints.masks import MASK_KEY, has_mask
from sb3_hybrid.actions.wrappers.lists import LISTS, has_lists, pad, padded_space

# The key of an observation that was not a Tuple or Dict, once masks or bounds join it
OBSERVATION_KEY = "observation"
# SB3 makes each key an attribute of a torch ModuleDict, which has these already
RESERVED_KEYS = {
    *("apply", "bfloat16", "buffers", "children", "clear", "compile", "cpu", "cuda", "double", "eval", "float"),
    *("forward", "half", "ipu", "items", "keys", "modules", "mtia", "parameters", "pop", "state_dict", "to", "train"),
    *("training", "type", "update", "values", "xpu"),
}


class _Leaf(NamedTuple):
    address: tuple[Any, ...]
    native_shape: tuple[int, ...]
    space: Any
    start: Any

    def find(self, observation: Any) -> Any:
        for key in self.address:
            observation = observation[key]
        return observation

    def read(self, observation: Any, is_batch: bool) -> Any:
        value = np.asarray(self.find(observation) if self.address else observation, self.space.dtype)
        if self.start is not None:
            value = np.asarray(value - self.start)
        shape = (len(value), *self.space.shape) if is_batch else self.space.shape
        if value.shape != shape:
            if value.size != math.prod(shape):
                raise ValueError(
                    f"An observation{list(self.address) or ''} has shape {value.shape[is_batch:]}, and should have "
                    f"{self.native_shape}. Correct observation_space. If this env is of another size than a model's, "
                    "declare entities and load the model with it."
                )
            value = value.reshape(shape)
        return value if shape else value[()]


class ObservationAdapter:
    """
    Flatten Tuples and nested Dicts into one Dict, count discrete values from 0, and cast values to their dtype.

    Nested keys are joined by ``/``, because SB3's extractor cannot take dots.

    :param native_space: The env's observation space.
    :param extra: Entries to leave room for, such as ``Constraints.spaces``. The caller fills them in.
    """

    def __init__(self, native_space: spaces.Space, extra: Mapping[str, spaces.Space] | None = None):
        self.native_space, self._has_lists = native_space, has_lists(native_space)
        native_space = padded_space(native_space)
        self._leaves: dict[str, _Leaf] = {}
        self._collect(native_space, ())
        extra = dict(extra or {})
        for key in extra.keys() & self._leaves.keys():
            raise ValueError(f"The wrapper needs the observation key {key!r} for itself. Rename the env's own.")
        self._is_dict = bool(extra) or isinstance(native_space, spaces.Tuple | spaces.Dict)
        leaves = {key: leaf.space for key, leaf in self._leaves.items()} | extra
        self.space: spaces.Space = spaces.Dict(list(leaves.items())) if self._is_dict else leaves[OBSERVATION_KEY]

    @property
    def addresses(self) -> dict[str, tuple[Any, ...]]:
        """For each converted key, the keys and positions that lead to its leaf in a native observation."""
        return {key: leaf.address for key, leaf in self._leaves.items()}

    def native_shape(self, key: str) -> tuple[int, ...]:
        return self._leaves[key].native_shape

    @property
    def changes_space(self) -> bool:
        """Whether SB3 needs this conversion, masks and other extra entries apart."""
        if self._has_lists:
            return True
        native = self.native_space.spaces if isinstance(self.native_space, spaces.Dict) else None
        if native is None:
            native = {OBSERVATION_KEY: self.native_space}
        return any(native.get(key) != leaf.space for key, leaf in self._leaves.items()) or any(
            isinstance(part, spaces.Dict | spaces.Tuple) for part in native.values()
        )

    def convert(self, observation: Any, is_batch: bool | None = False) -> Any:
        """:param is_batch: Whether it has a batch axis, as a VecEnv's observations do. None tells by its shapes."""
        observation = pad(self.native_space, observation, is_batch) if self._has_lists else observation
        if is_batch is None:
            is_batch = all(np.ndim(leaf.find(observation)) > len(leaf.native_shape) for leaf in self._leaves.values())
        if not self._is_dict:
            return self._leaves[OBSERVATION_KEY].read(observation, is_batch)
        return {key: leaf.read(observation, is_batch) for key, leaf in self._leaves.items()}

    def convert_batch(self, observations: Any) -> Any:
        return self.convert(observations, is_batch=True)

    def _collect(self, space: spaces.Space, address: tuple[Any, ...]) -> None:
        if isinstance(space, spaces.Dict | spaces.Tuple):
            for key, child in space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces):
                if address or key != MASK_KEY or not has_mask(space):
                    self._collect(child, (*address, key))
            return
        key = "/".join(str(part).replace(".", "_") for part in address) or OBSERVATION_KEY
        key += "_" * (key in RESERVED_KEYS)
        if key in self._leaves:
            raise ValueError(f"Two parts of the observation would both be called {key!r}. Rename one of their keys.")
        self._leaves[key] = _Leaf(address, space.shape or (), *_standardise(space, key))


def _standardise(space: spaces.Space, key: str) -> tuple[spaces.Space, Any]:
    """The leaf as SB3 can take it, and what to subtract from its values."""
    if isinstance(space, spaces.Discrete):
        return (spaces.Discrete(int(space.n)), space.start) if space.start else (space, None)
    if isinstance(space, spaces.MultiDiscrete):
        usable = space.nvec.ndim == 1 and not space.start.any()
        return (space, None) if usable else (spaces.MultiDiscrete(space.nvec.ravel()), space.start)
    if isinstance(space, spaces.Box) and not space.shape:
        return spaces.Box(space.low.reshape(1), space.high.reshape(1), dtype=np.dtype(space.dtype).type), None
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return space, None
    if isinstance(space, LISTS):
        path = "" if key == OBSERVATION_KEY else key.replace("/", ".")
        raise TypeError(
            f"The observation's {key!r} is a {type(space).__name__}. Declare its rows, and the most that it can hold: "
            f"entities = {{'item': {{'observation': [{path!r}], 'count': 50}}}}"
        )
    raise TypeError(
        f"Unsupported observation space: {key!r} is a {type(space).__name__}. Drop it, or turn it into a Box, "
        "with a Gymnasium ObservationWrapper inside HybridActionWrapper."
    )
