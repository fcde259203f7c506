"""The categorical half of the hybrid distribution, for one choice of one observation at a time."""

import math
from typing import Any

import numpy as np

from sb3_hybrid.distributions.followers import CONTEXT_SIZE, FollowerNet, RowFollowerNet
from sb3_hybrid.distributions.tensor_layout import MASKED as _MASKED
from sb3_hybrid.fast import distinct, sets
from sb3_hybrid.fast.compiler import inline, routine
from sb3_hybrid.fast.distinct import Entries
from sb3_hybrid.fast.inputs import Inputs
from sb3_hybrid.fast.maths import ONE, ZERO, exp, tanh
from sb3_hybrid.fast.network import Gradients, Network, memory, zeros
from sb3_hybrid.fast.routing import Actions, Tables, is_active
from sb3_hybrid.fast.sets import Sets
from sb3_hybrid.fast.structs import Indices, Struct, Vector

MASKED = np.float32(_MASKED)
START: Any = np.int64(0)  # for a plain 0, Numba would compile a routine once more


class Categorical(Struct):
    """
    The softmax over each choice's legal options, for the observation that :func:`normalize` last saw.

    The routines below take an observation's ``row``, a ``choice``, and the row ``setting`` of ``actions`` that holds
    the choices drawn before it.

    :param actor: A network whose first outputs are the options' logits, and whose last are the followers' context.
    :param inputs: Its inputs, for their masks.
    :param followers: The actor's ``FollowerNet``, if it has one.
    """

    tables: Tables
    actor: Network
    inputs: Inputs
    log_probs: Vector
    probs: Vector
    slopes: Vector  # the loss's gradient by the logits, for add_slopes
    entropies: Vector
    n_legal: Indices
    greatest_entropies: Vector

    embedding: Vector
    readout: Vector
    embedding_gradient: Vector
    readout_gradient: Vector
    hidden: Vector
    hidden_slopes: Vector
    # Where each option's vectors start: in those four or, with entities, in the actor's outputs and their gradients
    embedding_at: Indices
    readout_at: Indices
    sets: Sets | None
    entries: Entries | None

    def __init__(
        self,
        tables: Tables,
        actor: Network,
        inputs: Inputs,
        followers: FollowerNet | RowFollowerNet | None,
        gradients: Gradients | None = None,
    ):
        super().__init__(tables=tables, actor=actor, inputs=inputs, entropies=zeros(tables.n_choices))
        self.log_probs, self.probs, self.slopes = (zeros(tables.n_options) for _ in range(3))
        self.n_legal, self.greatest_entropies = tables.choice_size.copy(), np.log(tables.choice_size, dtype=np.float32)
        self._gradients, layout = [], tables.layout
        self.sets = Sets(layout) if layout.sets else None
        self.entries = Entries(layout) if layout.all_different else None
        if isinstance(followers, RowFollowerNet):
            first = actor.outputs.shape[1] - followers.n_outputs
            self.embedding_at = first + followers.width * followers.embedding_at
            self.readout_at = first + followers.width * followers.readout_at
            self.hidden, self.hidden_slopes = zeros(followers.width), zeros(followers.width)
        elif followers is not None:
            self.embedding, self.readout = memory(followers.embedding).ravel(), memory(followers.readout).ravel()
            self.embedding_at = self.readout_at = CONTEXT_SIZE * np.arange(tables.n_options)
            self.hidden, self.hidden_slopes = zeros(CONTEXT_SIZE), zeros(CONTEXT_SIZE)
        if isinstance(followers, FollowerNet) and gradients is not None:
            self._gradients = [gradients[followers.embedding].ravel(), gradients[followers.readout].ravel()]
            self.embedding_gradient, self.readout_gradient = self._gradients

    def clear_gradients(self) -> None:
        """Start from 0 those that :func:`add_slopes` adds to."""
        self.actor.output_gradients.fill(0)
        for gradient in self._gradients:
            gradient.fill(0)


@inline
def span(tables: Tables, choice: int) -> tuple[int, int]:
    """A choice's first option, and the one after its last."""
    return tables.choice_first_option[choice], tables.choice_first_option[choice] + tables.choice_size[choice]


@inline
def _table_start(distribution: Categorical, choice: int, actions: Actions, setting: int) -> int:
    """The bit of a follower's first option in the packed tables, or -1 if the choice has no table."""
    tables, follower = distribution.tables, distribution.tables.choice_follower[choice]
    if follower < 0 or distribution.inputs.packed.shape[1] == 0:
        return -1
    bit = tables.offsets[follower]
    for k in range(tables.n_leaders[follower]):
        bit += tables.strides[follower, k] * actions.choices[setting, tables.leaders[follower, k]]
    return bit


@inline
def _allowed(inputs: Inputs, row: int, option: int, table_start: int, rank: int) -> bool:
    if option < inputs.flags.shape[1] and inputs.flags[row, option] == 0:
        return False
    bit = table_start + rank
    return table_start < 0 or (inputs.packed[row, bit >> 3] >> (bit & 7)) & 1 != 0


@routine
def is_legal(distribution: Categorical, row: int, choice: int, actions: Actions, setting: int) -> bool:
    """Whether the masks allow the option that this choice has in ``actions``."""
    rank, start = actions.choices[setting, choice], _table_start(distribution, choice, actions, setting)
    return _allowed(distribution.inputs, row, distribution.tables.choice_first_option[choice] + rank, start, rank)


@routine
def first_legal(distribution: Categorical, row: int, choice: int, actions: Actions, setting: int) -> int:
    """The first option that the masks allow, counted from 0, or 0 if there is none."""
    first, stop = span(distribution.tables, choice)
    start = _table_start(distribution, choice, actions, setting)
    for rank in range(stop - first):
        if _allowed(distribution.inputs, row, first + rank, start, rank):
            return rank
    return 0


@routine
def mask(distribution: Categorical, row: int, choice: int, actions: Actions, setting: int) -> int:
    """Rule out the masked options of a choice in ``log_probs``, and return the number of the others."""
    first, stop = span(distribution.tables, choice)
    n_legal, start = stop - first, _table_start(distribution, choice, actions, setting)
    for option in range(first, stop if distribution.inputs.flags.shape[1] else first):
        allowed = _allowed(distribution.inputs, row, option, start, option - first)
        distribution.log_probs[option] = distribution.log_probs[option] if allowed else MASKED
        n_legal -= not allowed
    flags, logits = distribution.inputs.flags[row], distribution.log_probs[first:stop]
    return n_legal - distinct.mask_taken(distribution.entries, choice, actions, setting, flags, logits)


@routine
def _see_leaders(distribution: Categorical, row: int, choice: int, actions: Actions, setting: int) -> bool:
    """Fill ``hidden``, if the choice is a follower with a network."""
    tables, hidden, outputs = distribution.tables, distribution.hidden, distribution.actor.outputs[row]
    follower, embedding = tables.choice_follower[choice], distribution.embedding
    if follower < 0 or len(hidden) == 0:
        return False
    for j in range(len(hidden)):
        hidden[j] = outputs[len(outputs) - len(hidden) + j]
    for k in range(tables.n_leaders[follower]):
        leader = tables.leaders[follower, k]
        if is_active(actions, setting, leader):
            at = distribution.embedding_at[tables.choice_first_option[leader] + actions.choices[setting, leader]]
            _add(hidden, START, ONE, embedding if len(embedding) else outputs, at, len(hidden))
    for j in range(len(hidden)):
        hidden[j] = tanh(hidden[j])
    return True


@routine
def _add(total: Vector, start: int, weight: np.float32, values: Vector, first: int, n: int) -> None:
    """``total[start:][:n] += weight * values[first:][:n]``."""
    for j in range(n):
        total[np.uint64(start + j)] += weight * values[np.uint64(first + j)]


@routine
def read_logits(distribution: Categorical, row: int, choice: int, actions: Actions, setting: int) -> None:
    """Put a choice's logits in ``log_probs``."""
    first, stop = span(distribution.tables, choice)
    logits, outputs, hidden = distribution.log_probs[first:stop], distribution.actor.outputs[row], distribution.hidden
    for i in range(len(logits)):
        logits[i] = outputs[np.uint64(first + i)]
    in_set = sets.read_logits(distribution.sets, choice, actions, setting, logits)
    if not in_set and _see_leaders(distribution, row, choice, actions, setting):
        readout = distribution.readout if len(distribution.readout) else outputs
        for i in range(len(logits)):
            total, at = ZERO, distribution.readout_at[first + i]
            for j in range(len(hidden)):
                total += hidden[j] * readout[np.uint64(at + j)]
            logits[i] += total


@routine
def best_option(distribution: Categorical, choice: int) -> int:
    """The option, counted from 0, that is highest in ``log_probs``. Ties go to the first."""
    first, stop = span(distribution.tables, choice)
    scores = distribution.log_probs[first:stop]
    best, highest = 0, scores[0]
    for i in range(len(scores)):
        if scores[i] > highest:
            best, highest = i, scores[i]
    return best


@routine
def softmax(distribution: Categorical, choice: int) -> None:
    """Turn a choice's logits in ``log_probs`` into log-probabilities, and fill ``probs`` and ``entropies``."""
    first, stop = span(distribution.tables, choice)
    log_probs, probs = distribution.log_probs[first:stop], distribution.probs[first:stop]
    highest, total, entropy = log_probs[best_option(distribution, choice)], ZERO, ZERO
    for i in range(len(probs)):
        log_probs[i] -= highest
        probs[i] = exp(log_probs[i])
        total += probs[i]
    log_total, share = math.log(total), ONE / total
    for i in range(len(probs)):
        log_probs[i] -= log_total
        probs[i] *= share
        entropy -= probs[i] * log_probs[i]
    distribution.entropies[choice] = entropy


@routine
def normalize(distribution: Categorical, row: int, choice: int, actions: Actions, setting: int) -> None:
    """Compute the policy's distribution of a choice."""
    read_logits(distribution, row, choice, actions, setting)
    mask(distribution, row, choice, actions, setting)
    softmax(distribution, choice)


@routine
def count_legal(distribution: Categorical, row: int, choice: int, actions: Actions, setting: int) -> None:
    """Fill a choice's ``n_legal`` and ``greatest_entropies``. This spoils its ``log_probs``."""
    if distribution.inputs.flags.shape[1]:
        n_legal = mask(distribution, row, choice, actions, setting)
        distribution.n_legal[choice] = n_legal
        distribution.greatest_entropies[choice] = math.log(
            n_legal if n_legal else distribution.tables.choice_size[choice]
        )


@routine
def spread_evenly(distribution: Categorical, row: int, choice: int, actions: Actions, setting: int) -> None:
    """Make a choice's legal options equally likely."""
    first, stop = span(distribution.tables, choice)
    for option in range(first, stop):
        distribution.log_probs[option] = ZERO
    mask(distribution, row, choice, actions, setting)
    softmax(distribution, choice)


@routine
def sample(distribution: Categorical, choice: int, quantile: float) -> int:
    """The option, counted from 0, at a uniform draw's place in ``probs``. One of probability 0 is never drawn."""
    first, stop = span(distribution.tables, choice)
    probs, left, option = distribution.probs[first:stop], quantile, 0
    for i in range(len(probs)):
        if probs[i] > ZERO:
            option, left = i, left - probs[i]
            if left < 0:
                break
    return option


@routine
def add_slopes(distribution: Categorical, row: int, choice: int, actions: Actions, setting: int) -> None:
    """Carry a choice's ``slopes`` to the actor's ``output_gradients``, and to those of the followers' network."""
    tables, output_gradients = distribution.tables, distribution.actor.output_gradients[row]
    first, stop = span(tables, choice)
    if not sets.add_slope(distribution.sets, choice, distribution.slopes[first:stop]):
        return
    _add(output_gradients, first, ONE, distribution.slopes, first, stop - first)
    if not _see_leaders(distribution, row, choice, actions, setting):
        return
    hidden, slopes, follower = distribution.hidden, distribution.hidden_slopes, tables.choice_follower[choice]
    readout, by_readout, by_embedding = distribution.actor.outputs[row], output_gradients, output_gradients
    if len(distribution.readout):
        readout, by_readout = distribution.readout, distribution.readout_gradient
        by_embedding = distribution.embedding_gradient
    for j in range(len(slopes)):
        slopes[j] = ZERO
    for option in range(first, stop):
        if distribution.slopes[option] != ZERO:
            _add(by_readout, distribution.readout_at[option], distribution.slopes[option], hidden, START, len(hidden))
            _add(slopes, START, distribution.slopes[option], readout, distribution.readout_at[option], len(hidden))
    for j in range(len(slopes)):
        slopes[j] *= ONE - hidden[j] * hidden[j]
    _add(output_gradients, len(output_gradients) - len(slopes), ONE, slopes, START, len(slopes))
    for k in range(tables.n_leaders[follower]):
        leader = tables.leaders[follower, k]
        if is_active(actions, setting, leader):
            option = tables.choice_first_option[leader] + actions.choices[setting, leader]
            _add(by_embedding, distribution.embedding_at[option], ONE, slopes, START, len(slopes))
