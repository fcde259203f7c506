"""Reading a table of steps, with the columns that ``trace`` writes, as episodes."""

import csv
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_hybrid.actions.layout.tree import Node, Tree
from sb3_hybrid.utils.extras import require
from sb3_hybrid.utils.infos import element_names

#: Given the names of some columns, their numbers in one row
Cells = Callable[[list[str]], np.ndarray]


def is_table(log: Any) -> bool:
    return isinstance(log, str | os.PathLike) or hasattr(log, "columns")


def episodes_of(
    source: Any, observation_space: spaces.Space, tree: Tree, costs: Sequence[str], first: int
) -> Iterator[dict[str, Any]]:
    """
    Yield each episode as a dict. An empty cell becomes NaN.

    :param source: A ``DataFrame``, or the path of a CSV file.
    :param costs: The keys to read from the ``info`` columns, if they are there.
    :param first: The number of the first episode, for messages.
    """
    wanted = ["reward"]

    def note(names: list[str]) -> np.ndarray:
        wanted.extend(names)
        return np.full(len(names), np.nan)

    _observation("observation", observation_space, note)
    _action(tree.root, note)
    cost_columns = {key: f"info.{key.removeprefix('info.')}" for key in costs}
    table = _read(source, [*wanted, *cost_columns.values(), "episode", "step", "terminated", "truncated"], len(wanted))
    numbers = table.drop(columns="episode", errors="ignore").apply(_numbers)
    place = {name: numbers.columns.get_loc(name) for name in wanted}

    if "episode" in table:
        labels = table["episode"].ffill()
    else:
        labels = (numbers["step"] == numbers["step"].min()).cumsum() if "step" in table else np.zeros(len(table))
    for number, (_, steps) in enumerate(numbers.groupby(labels, sort=False, dropna=False), first):
        if "step" in steps and (jumps := np.flatnonzero(np.diff(steps["step"]) != 1)).size:
            before, after = steps["step"].iloc[jumps[0] : jumps[0] + 2]
            raise ValueError(f"In episode {number}, step {after:g} follows step {before:g}. Give every step, in order.")
        rows = [lambda names, row=row: row[[place[name] for name in names]] for row in steps.to_numpy()]
        infos = {key: steps[name].fillna(0).tolist() for key, name in cost_columns.items() if name in steps}
        yield {
            "observations": [_observation("observation", observation_space, row) for row in rows],
            "actions": [_action(tree.root, row) for row in rows],
            "rewards": steps["reward"].to_numpy(),
            "infos": [{key: values[t] for key, values in infos.items()} for t in range(len(rows))],
            **{name: steps[name].fillna(0).to_numpy() for name in ("terminated", "truncated") if name in steps},
        }


def _read(source: Any, names: list[str], n_required: int) -> Any:
    """The columns with these names, whatever their case and spaces. The first ``n_required`` must be there."""
    pandas = require("pandas", "trace")
    if isinstance(source, str | os.PathLike):
        try:
            table = pandas.read_csv(source, sep=None, engine="python", dtype=str, header=None, encoding="utf-8-sig")
        except (ValueError, csv.Error) as error:
            raise ValueError(
                f"Cannot read {source}: {error}. Save it as CSV in UTF-8, with the header first."
            ) from None
        table = table.replace(r"^\s*$", None, regex=True).dropna(how="all")
        table = table[1:].set_axis(table.iloc[0].fillna(""), axis=1)
    else:
        table = source.reset_index([name for name in source.index.names if name and name not in source.columns])
    found, known, spellings = list(map(str, table.columns)), set(names), {_plain(name): name for name in names}
    table = table.rename(columns=lambda name: name if name in known else spellings.get(_plain(name)))
    table = table.loc[:, table.columns.isin(names)].dropna(how="all").reset_index(drop=True)
    if missing := [name for name in names[:n_required] if name not in table]:
        raise ValueError(
            f"The table has no column {missing[0]!r}. Its first row must name the columns, as trace() does for this "
            f"env: {_first_few(names[:n_required])}. It has {_first_few(found)}."
        )
    if table.columns.has_duplicates:
        raise ValueError(f"The table has two columns for {table.columns[table.columns.duplicated()][0]!r}. Drop one.")
    return table


def _plain(name: Any) -> str:
    return "".join(str(name).split()).casefold()


def _numbers(column: Any) -> Any:
    if column.dtype.kind in "biuf":
        return column.astype(np.float64)
    text = column.astype("string").str.strip().str.lower()
    # A comma is the decimal mark if no point is, unless every comma could separate thousands
    if not text.str.contains(".", regex=False).any() and text.str.contains(r",(?!\d{3}\b)").any():
        text = text.str.replace(",", ".")
    text = text.replace({"true": "1", "false": "0", "": None, "nan": None})
    numbers = require("pandas", "trace").to_numeric(text, errors="coerce").astype(np.float64)
    if (wrong := np.flatnonzero(numbers.isna() & text.notna())).size:
        raise ValueError(
            f"In row {wrong[0] + 1} below the table's header, {column.name!r} is {column[wrong[0]]!r:.40}. "
            "Write a plain number, such as 1234.5."
        )
    return numbers


def _observation(name: str, space: spaces.Space, cells: Cells) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _observation(f"{name}.{key}", part, cells) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        if all(isinstance(part, spaces.Discrete) for part in space):
            return tuple(cells(element_names(name, len(space))))
        return tuple(_observation(f"{name}.{index}", part, cells) for index, part in enumerate(space))
    if space.shape is None:
        raise TypeError(f"A table cannot hold {name!r}, a {type(space).__name__}. Give the episodes as dicts.")
    return cells(element_names(name, int(np.prod(space.shape)))).reshape(space.shape)


def _action(node: Node, cells: Cells) -> Any:
    children = {key: _action(child, cells) for key, child in node.children.items()}
    if node.kind == "container":
        return children if isinstance(node.space, spaces.Dict) else tuple(children.values())
    values = cells(element_names(f"action.{node.path}".rstrip("."), node.size))
    return (values[0], children.get(values[0])) if isinstance(node.space, spaces.OneOf) else values


def _first_few(names: list[str]) -> str:
    return ", ".join(f"{name:.40}" for name in names[:8]) + ", ..." * (len(names) > 8)
