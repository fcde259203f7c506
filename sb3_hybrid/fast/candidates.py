"""The settings of the choices that a critic compares, as in ``policies/candidates.py``. Masked ones are left out."""

import math

import numpy as np

from sb3_hybrid.fast import distribution as categorical
from sb3_hybrid.fast.compiler import kernel
from sb3_hybrid.fast.distribution import Categorical
from sb3_hybrid.fast.maths import ONE, ZERO, Generator, clip, exp, normal, uniform
from sb3_hybrid.fast.network import Network, zeros
from sb3_hybrid.fast.routing import Actions, Tables, is_active, look_up
from sb3_hybrid.fast.structs import IndexMatrix, Indices, Matrix, Struct, Vector

# Where candidates come from: every setting, samples of the policy, or its best choices and then random changes to them
EVERY, SAMPLES, RIVALS = range(3)


class Candidates(Struct):
    """
    A list of candidates, in which those of one observation are side by side.

    :param settings: Every setting of the choices, if they are few.
    :param most: The most candidates that an observation can have.
    """

    actions: Actions
    settings: IndexMatrix
    generator: Generator
    start: Indices  # each observation's first candidate, and then the number of all
    owner: Indices  # each candidate's observation
    number: Indices  # its row of ``settings``
    surprise: Vector  # minus the log of its chance when choices are even among legal options
    even: Vector  # that chance, or an equal share if the candidates are a sample
    choice_log_probs: Matrix  # under the policy, and 0 for an inactive choice
    log_probs: Vector
    values: Vector
    weights: Matrix  # how much each of its parameters counts in the actor's loss
    slopes: Matrix  # the value's gradient by its parameters
    sharing: Matrix  # for each head, the sums of share_heads

    def __init__(self, tables: Tables, batch_size: int, most: int, settings: np.ndarray | None):
        self.capacity = n = batch_size * most
        self.actions, self.generator = Actions(tables, n), Generator()
        self.settings = np.zeros((0, 0), np.int64) if settings is None else np.ascontiguousarray(settings)
        self.start, (self.owner, self.number) = np.zeros(batch_size + 1, np.int64), np.zeros((2, n), np.int64)
        self.surprise, self.even, self.log_probs, self.values = (zeros(n) for _ in range(4))
        self.choice_log_probs, self.sharing = zeros(n, tables.n_choices), zeros(tables.n_heads, 3)
        self.weights, self.slopes = zeros(n, tables.n_columns), zeros(n, tables.n_columns)


@kernel
def fill(
    candidates: Candidates, distribution: Categorical, wanted: Vector, source: int, n_each: int, scored: bool
) -> int:
    """
    List the candidates of each observation, and return their number.

    :param wanted: 0 for an observation that needs none.
    :param n_each: How many an observation gets, before masked ones are dropped.
    :param scored: Whether the actor's outputs are logits, whose log-probabilities are needed.
    """
    actions, tables, generator, n = candidates.actions, distribution.tables, candidates.generator, 0
    choices = actions.choices
    for row in range(len(wanted)):
        candidates.start[row] = n
        for number in range(n_each if wanted[row] else 0):
            for choice in tables.order:
                if number == 0 or tables.choice_follower[choice] >= 0:
                    categorical.count_legal(distribution, row, choice, actions, n)
                    if scored:
                        categorical.normalize(distribution, row, choice, actions, n)
                if source == EVERY:
                    choices[n, choice] = candidates.settings[number, choice]
                    if tables.choice_follower[choice] >= 0 and not is_active(actions, n, choice):
                        choices[n, choice] = categorical.first_legal(distribution, row, choice, actions, n)
                elif source == SAMPLES:
                    choices[n, choice] = categorical.sample(distribution, choice, uniform(generator))
                elif number == 0:
                    categorical.read_logits(distribution, row, choice, actions, n)
                    categorical.mask(distribution, row, choice, actions, n)
                    choices[n, choice] = categorical.best_option(distribution, choice)
                else:  # redraw about two choices, so that a difference in value can be put down to them
                    choices[n, choice] = choices[n - number, choice]
                    legal = categorical.is_legal(distribution, row, choice, actions, n)
                    if uniform(generator) * tables.n_choices < 2 or not legal:
                        categorical.spread_evenly(distribution, row, choice, actions, n)
                        choices[n, choice] = categorical.sample(distribution, choice, uniform(generator))
            look_up(actions, n)

            playable, log_prob, surprise = True, ZERO, ZERO
            for choice in range(tables.n_choices):
                option, own = tables.choice_first_option[choice] + choices[n, choice], ZERO
                if actions.active[n, choice]:
                    own, n_legal = distribution.log_probs[option], distribution.n_legal[choice]
                    # A final observation may have no legal option. As in torch, all then count.
                    playable &= n_legal == 0 or categorical.is_legal(distribution, row, choice, actions, n)
                    surprise += distribution.greatest_entropies[choice]
                candidates.choice_log_probs[n, choice] = own
                log_prob += own
            if playable:
                candidates.even[n], candidates.surprise[n] = exp(-surprise) if source == EVERY else 1 / n_each, surprise
                candidates.owner[n], candidates.number[n], candidates.log_probs[n] = row, number, log_prob
                n += 1
    candidates.start[len(wanted)] = n
    return n


@kernel
def share_heads(candidates: Candidates, preferences: Vector, greedy: bool) -> None:
    """Fill ``weights``, as :func:`sb3_hybrid.distributions.losses.parameter_weights` does."""
    heads, weights, sums = candidates.actions.heads, candidates.weights, candidates.sharing
    for row in range(len(candidates.start) - 1):
        for stage in range(4):
            for i in range(candidates.start[row], candidates.start[row + 1]):
                for column in range(heads.shape[1]):
                    head, preference = heads[i, column], preferences[i]
                    if head < 0:
                        weights[i, column] = ZERO
                    elif stage == 0:  # the head's highest preference, its total weight, and the sum of its shares
                        sums[head, 0], sums[head, 1], sums[head, 2] = -math.inf, ZERO, ZERO
                    elif stage == 1:
                        sums[head, 0] = max(sums[head, 0], preference)
                        sums[head, 1] += candidates.even[i]
                    elif stage == 2:
                        behind = preference - sums[head, 0]
                        weights[i, column] = (ZERO if behind < 0 else ONE) if greedy else exp(behind)
                        sums[head, 2] += weights[i, column]
                    else:
                        weights[i, column] *= sums[head, 1] / sums[head, 2]


def best_candidates(candidates: Candidates) -> np.ndarray:
    """Each observation's candidate of highest value; the first of all, if it has none."""
    best = np.zeros(len(candidates.start) - 1, np.int64)
    _find_best(candidates, best)
    return best


@kernel
def _find_best(candidates: Candidates, best: np.ndarray) -> None:
    for row in range(len(best)):
        for i in range(candidates.start[row], candidates.start[row + 1]):
            if i == candidates.start[row] or candidates.values[i] > candidates.values[best[row]]:
                best[row] = i


@kernel
def take_parameters(
    candidates: Candidates, actor: Network, first_mean: int, n: int, noise: float, limit: float
) -> None:
    """Give the candidates the actor's parameters, plus Gaussian noise that is clipped to ±``limit``."""
    actions = candidates.actions
    for i in range(n):
        for column in range(actions.tables.n_columns):
            head = actions.heads[i, column]
            if head >= 0:
                value = clip(actor.outputs[candidates.owner[i], first_mean + head], -ONE, ONE)
                if noise:
                    drawn = np.float32(noise) * normal(candidates.generator)
                    value += clip(drawn, np.float32(-limit), np.float32(limit))
                actions.parameters[i, column] = clip(value, -ONE, ONE)
