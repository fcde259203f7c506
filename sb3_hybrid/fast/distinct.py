""":mod:`sb3_hybrid.actions.layout.distinct` in the engine, for one entry of one observation at a time."""

from typing import Any

import numpy as np

from sb3_hybrid.actions.layout.layout import Layout
from sb3_hybrid.distributions.tensor_layout import MASKED
from sb3_hybrid.fast.compiler import inline, routine
from sb3_hybrid.fast.routing import Actions, is_active
from sb3_hybrid.fast.structs import IndexMatrix, Indices, Struct, Vector

# What may hold an option, beside a later entry
FREE, TAKEN = -1, -2


class Entries(Struct):
    """The entries of all that ``all_different`` lists, and room to match those of one group to its options."""

    choice_entry: Indices  # or -1
    choices: Indices
    group: IndexMatrix  # the first entry of each one's group, and the one after its last
    presence: IndexMatrix
    holder: Indices  # of each option
    move: Indices  # for an option, where its holder would go; itself if it is free; or -1 if it is not open
    queue: Indices
    stuck: Indices

    def __init__(self, layout: Layout):
        groups, self.choice_entry = layout.all_different, np.full(layout.routing.n_choices, -1)
        self.choices = np.concatenate([each.choices for each in groups], dtype=int)
        self.presence = np.vstack([each.presence for each in groups], dtype=int)
        self.choice_entry[self.choices] = np.arange(len(self.choices))
        sizes = np.array([len(each.choices) for each in groups], int)
        self.group = np.column_stack([sizes.cumsum() - sizes, sizes.cumsum()]).repeat(sizes, 0)
        self.holder, self.move, self.queue, self.stuck = np.zeros((4, layout.routing.choice_size.max()), int)


@inline
def _is_counted(entries: Entries, entry: int, actions: Actions, setting: int) -> bool:
    first, second, choices = entries.presence[entry, 0], entries.presence[entry, 1], actions.choices[setting]
    is_there = (first < 0 or choices[first] == 1) and (second < 0 or choices[second] == 1)
    return is_there and is_active(actions, setting, entries.choices[entry])


@routine
def _free_up(entries: Entries, flags: Any, n_options: int) -> None:
    """Fill ``move``, by a breadth-first search from the free options. A holder is known by its first flag."""
    holder, move, queue, stuck = entries.holder, entries.move, entries.queue, entries.stuck
    n_open = n_stuck = done = 0
    for option in range(n_options):
        move[option] = option if holder[option] == FREE else -1
        if holder[option] == FREE:
            queue[n_open], n_open = option, n_open + 1
        elif holder[option] >= 0:
            stuck[n_stuck], n_stuck = option, n_stuck + 1
    while done < n_open and n_stuck:
        for place in range(n_stuck - 1, -1, -1):
            if flags[holder[stuck[place]] + queue[done]]:
                move[stuck[place]], queue[n_open], n_open = queue[done], stuck[place], n_open + 1
                stuck[place], n_stuck = stuck[n_stuck - 1], n_stuck - 1
        done += 1


@routine
def mask_taken(entries: Entries | None, choice: int, actions: Actions, setting: int, flags: Any, logits: Vector) -> int:
    """Rule out what the entries before a choice took, and what the later ones need. Return how many more that is."""
    if entries is None or entries.choice_entry[choice] < 0:
        return 0
    entry, holder, move, n_options = entries.choice_entry[choice], entries.holder, entries.move, len(logits)
    for option in range(n_options):
        holder[option] = FREE
    first, stop = entries.group[entry, 0], entries.group[entry, 1] if len(flags) else entry
    option = 0
    for other in range(first, stop if _is_counted(entries, entry, actions, setting) else first):
        if other == entry or not _is_counted(entries, other, actions, setting):
            continue
        if other < entry:
            holder[actions.choices[setting, entries.choices[other]]] = TAKEN
            continue
        held, n_tried = actions.tables.choice_first_option[entries.choices[other]], 0
        while n_tried < n_options and not (holder[option] == FREE and flags[held + option]):
            option, n_tried = option + 1 if option + 1 < n_options else 0, n_tried + 1
        if n_tried < n_options:
            holder[option] = held
            continue
        _free_up(entries, flags, n_options)
        for wanted in range(n_options):
            if move[wanted] >= 0 and flags[held + wanted]:
                while held != FREE:
                    holder[wanted], held, wanted = held, holder[wanted], move[wanted]
                break
    _free_up(entries, flags, n_options)
    n_ruled_out = 0
    for option in range(n_options):
        n_ruled_out += move[option] < 0 and logits[option] > MASKED / 2
        logits[option] = logits[option] if move[option] >= 0 else MASKED
    return n_ruled_out
