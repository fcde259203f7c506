"""
Names for the values in a nested ``info``: ``fuel.GT1`` for ``info["fuel"]["GT1"]``, and ``queue[2]`` for an element.

They are the columns of a trace, and what ``metrics``, ``success`` and ``cost_limits`` take.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

#: What ``Monitor`` and ``VecEnv`` add to an env's own ``info``
SB3_INFO_KEYS = frozenset({"episode", "terminal_observation", "TimeLimit.truncated"})
#: Where an env says that an episode succeeded, unless the user names another key
SUCCESS_KEYS = ("is_success", "success")
#: Where a game's info has the lowest of each number among its agents
LOWEST_KEY = "lowest_of_agents"

_MAX_ELEMENTS = 1024  # a larger array, such as an image, is not split into cells
_MISSING = object()


def cells(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Flatten a nested value into pairs of a name and a plain value."""
    if (parts := _parts(value)) is not None:
        for key, part in parts:
            yield from cells(f"{name}.{key}", part)
    elif isinstance(value, np.ndarray | np.generic | tuple | list):
        elements = value if isinstance(value, tuple | list) else np.ravel(value)
        if len(elements) <= _MAX_ELEMENTS:
            yield from zip(element_names(name, len(elements)), np.array(elements, object).tolist(), strict=True)
    else:
        yield name, value if isinstance(value, bool | int | float | str | None) else str(value)


def element_names(name: str, size: int) -> list[str]:
    return [name] if size == 1 else [f"{name}[{index}]" for index in range(size)]


def read_info(info: Mapping[str, Any], name: str, default: Any = None) -> Any:
    """Like ``info.get``, for nested names too. A name may begin with ``info.``, as a trace's column does."""
    value = info.get(name, _MISSING)
    if value is _MISSING and ("." in name or "[" in name):
        value = _follow(info, f".{name}")
        if value is _MISSING and name.startswith("info."):
            value = _follow(info, name.removeprefix("info"))
    return default if value is _MISSING else value


def names_in(infos: Iterable[Mapping[str, Any]], wanted: Iterable[str] = ()) -> set[str]:
    """The names of the env's own values, arrays counting as one, and those of ``wanted`` that have a value."""
    names: set[str] = set()
    for info in infos:
        names.update(_leaf_names({key: value for key, value in info.items() if key not in SB3_INFO_KEYS}))
        names.update(name for name in wanted if read_info(info, name, _MISSING) is not _MISSING)
    return names


def _parts(value: Any) -> Iterable[tuple[Any, Any]] | None:
    """The items of a dict, or of a list that is more than a row of numbers."""
    if isinstance(value, Mapping):
        return value.items()
    return enumerate(value) if isinstance(value, tuple | list) and not all(map(np.isscalar, value)) else None


def _follow(value: Any, path: str) -> Any:
    if not path:
        return value
    if (index := re.fullmatch(r"\[(\d+)\]", path)) and isinstance(value, np.ndarray | tuple | list):
        elements = value.ravel() if isinstance(value, np.ndarray) else value
        return elements[int(index[1])] if int(index[1]) < len(elements) else _MISSING
    # The path cannot just be split: a key may hold a dot, or be a number
    for key, part in _parts(value) or ():
        if path.startswith(step := f".{key}") and (found := _follow(part, path[len(step) :])) is not _MISSING:
            return found
    return _MISSING


def _leaf_names(info: Mapping[Any, Any], prefix: str = "") -> Iterator[str]:
    for key, value in info.items():
        yield from _leaf_names(value, f"{prefix}{key}.") if isinstance(value, Mapping) else [f"{prefix}{key}"]
