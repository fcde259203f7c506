"""Storing a sequence of nested values as plain arrays, so that loading needs no pickle."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np


def pack(name: str, values: Sequence[Any]) -> dict[str, np.ndarray]:
    """
    Turn one value per step into arrays.

    Arrays of one shape become a single array, ``name``. Anything else is grouped by *form*, its nesting and the
    shapes of its leaves, since a ``OneOf`` action has another form for each option: ``name/forms`` describes the
    forms in JSON, ``name/form`` gives that of each step, and ``name/<form>/<leaf>`` stacks one leaf over its steps.
    """
    if all(isinstance(value, (np.ndarray, np.generic)) and value.shape == values[0].shape for value in values):
        return {name: _numeric(np.stack(values))}
    forms: dict[str, int] = {}
    form_of_step = []
    columns: dict[str, list[np.ndarray]] = {}
    for value in values:
        leaves: list[np.ndarray] = []
        form = forms.setdefault(json.dumps(_take_apart(value, leaves)), len(forms))
        form_of_step.append(form)
        for position, leaf in enumerate(leaves):
            columns.setdefault(f"{name}/{form}/{position}", []).append(leaf)
    arrays = {key: np.stack(column) for key, column in columns.items()}
    return {f"{name}/forms": np.array(list(forms)), f"{name}/form": np.array(form_of_step), **arrays}


def unpack(name: str, arrays: Mapping[str, np.ndarray]) -> np.ndarray | list[Any]:
    """Undo :func:`pack`."""
    if name in arrays:
        return arrays[name]
    forms = [json.loads(text) for text in arrays[f"{name}/forms"]]
    rows = [0] * len(forms)

    def leaves(form: int, row: int) -> Iterator[np.ndarray]:
        for position in range(len(arrays)):
            yield arrays[f"{name}/{form}/{position}"][row, ...]

    values = []
    for form in arrays[f"{name}/form"]:
        values.append(_put_together(forms[form], leaves(form, rows[form])))
        rows[form] += 1
    return values


def _take_apart(value: Any, leaves: list[np.ndarray]) -> list[Any]:
    if isinstance(value, dict):
        return ["dict", [[key, _take_apart(item, leaves)] for key, item in value.items()]]
    if isinstance(value, (tuple, list)):
        return ["tuple" if isinstance(value, tuple) else "list", [_take_apart(item, leaves) for item in value]]
    leaf = _numeric(np.asarray(value))
    leaves.append(leaf)
    kind = "array" if isinstance(value, np.ndarray) else "scalar" if isinstance(value, np.generic) else "python"
    return [kind, [leaf.dtype.str, leaf.shape]]


def _put_together(form: list[Any], leaves: Iterator[np.ndarray]) -> Any:
    kind, content = form
    if kind == "dict":
        return {key: _put_together(item, leaves) for key, item in content}
    if kind in ("tuple", "list"):
        items = [_put_together(item, leaves) for item in content]
        return tuple(items) if kind == "tuple" else items
    leaf = next(leaves)
    return leaf if kind == "array" else leaf[()] if kind == "scalar" else leaf.item()


def _numeric(array: np.ndarray) -> np.ndarray:
    if array.dtype == object:
        raise TypeError(
            f"Cannot save {array!r} without pickle. Observations and actions must be made of arrays, numbers, "
            "tuples and dicts; otherwise leave episodes_save_path out."
        )
    return array
