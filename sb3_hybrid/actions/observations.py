"""Turn the observations that come with hybrid envs into ones that SB3 accepts."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from sb3_hybrid.actions.masks import MASK_KEY, has_mask

# The key of an observation that was not a Tuple or Dict, once a mask joins it
OBSERVATION_KEY = "observation"
# SB3 makes each key an attribute of a torch ModuleDict, which has these already
RESERVED_KEYS = {
    *("apply", "bfloat16", "buffers", "children", "clear", "compile", "cpu", "cuda", "double", "eval", "float"),
    *("forward", "half", "ipu", "items", "keys", "modules", "mtia", "parameters", "pop", "state_dict", "to", "train"),
    *("training", "type", "update", "values", "xpu"),
}


class _Leaf(NamedTuple):
    address: tuple[Any, ...]
    space: spaces.Space
    start: Any

    def read(self, observation: Any) -> Any:
        for key in self.address:
            observation = observation[key]
        value = np.asarray(observation, self.space.dtype)
        if self.start is not None:
            value = np.asarray(value - self.start)
        if value.shape != self.space.shape:
            return value.reshape(self.space.shape or ())
        return value if value.shape else value[()]


class ObservationAdapter:
    """
    Flatten Tuples and nested Dicts into one Dict, count discrete values from 0, and cast values to their dtype.

    Nested keys are joined by ``/``, because SB3's extractor cannot take dots.

    :param native_space: The env's observation space.
    :param mask_size: The number of mask flags to carry under ``"action_mask"``, if any.
    """

    def __init__(self, native_space: spaces.Space, mask_size: int = 0):
        self.native_space = native_space
        self._leaves: dict[str, _Leaf] = {}
        self._collect(native_space, ())
        self._is_dict = bool(mask_size) or isinstance(native_space, spaces.Tuple | spaces.Dict)
        leaves = {key: leaf.space for key, leaf in self._leaves.items()}
        if mask_size:
            leaves[MASK_KEY] = spaces.MultiBinary(mask_size)
        self.space: spaces.Space = spaces.Dict(list(leaves.items())) if self._is_dict else leaves[OBSERVATION_KEY]

    @property
    def addresses(self) -> dict[str, tuple[Any, ...]]:
        """For each converted key, the keys and positions that lead to its leaf in a native observation."""
        return {key: leaf.address for key, leaf in self._leaves.items()}

    @property
    def changes_space(self) -> bool:
        """Whether SB3 needs this conversion, masks apart."""
        if not isinstance(self.native_space, spaces.Dict):
            return self.space != self.native_space
        return any(self.native_space.spaces.get(key) != leaf.space for key, leaf in self._leaves.items())

    def convert(self, observation: Any, mask: np.ndarray | None = None) -> Any:
        """Convert one observation, and add its mask flags."""
        if not self._is_dict:
            return self._leaves[OBSERVATION_KEY].read(observation)
        converted = {key: leaf.read(observation) for key, leaf in self._leaves.items()}
        if mask is not None:
            converted[MASK_KEY] = mask
        return converted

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
        self._leaves[key] = _Leaf(address, *_standardise(space, key))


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
    raise TypeError(
        f"Unsupported observation space: {key!r} is a {type(space).__name__}. Drop it, or turn it into a Box, "
        "with a Gymnasium ObservationWrapper inside HybridActionWrapper."
    )
