"""Choosing actions, in training and in ``predict``."""

import math
from typing import Any

import numpy as np

from sb3_hybrid.actions.layout.routing import CompactActions
from sb3_hybrid.distributions.hybrid import LOG_SQRT_2PI as _LOG_SQRT_2PI
from sb3_hybrid.fast import distribution as categorical
from sb3_hybrid.fast import sets
from sb3_hybrid.fast.compiler import inline, kernel
from sb3_hybrid.fast.distribution import Categorical
from sb3_hybrid.fast.entities import CompiledEntityNetwork
from sb3_hybrid.fast.inputs import Encoding, Inputs, gather
from sb3_hybrid.fast.maths import HALF, ONE, ZERO, Generator, clip, exp, normal, tanh, uniform
from sb3_hybrid.fast.network import Gradients, Mlp, Network, memory, zeros
from sb3_hybrid.fast.routing import Actions, Tables, look_up
from sb3_hybrid.fast.structs import DoubleMatrix, Indices, Matrix, Struct, Vector
from sb3_hybrid.fast.structure import on_policy_networks
from sb3_hybrid.policies.actor import LOG_STD_RANGE
from sb3_hybrid.policies.entity_network import EntityNetwork
from sb3_hybrid.policies.normalizer import ValueHead
from sb3_hybrid.policies.on_policy import MEAN_LIMIT as _MEAN_LIMIT
from sb3_hybrid.policies.on_policy import SHIFT_LIMIT as _SHIFT_LIMIT

ACTOR, CRITIC = range(2)
# How the choices are made: the highest scores, a sample of their softmax, or as they stand in ``actions``
BEST, SAMPLED, GIVEN = range(3)
# What the outputs for a parameter describe. EVEN ignores them, and draws from the whole range.
GAUSSIAN, SQUASHED, CLAMPED, EVEN = range(4)
# What went wrong in drawing
SOUND, NO_LEGAL_OPTION, NOT_FINITE = range(3)
# The critic values this many observations at a time, and fewer if each has many features
BATCH_SIZE, MANY_FEATURES = 256, 4096

MEAN_LIMIT, SHIFT_LIMIT, LOG_SQRT_2PI = np.float32(_MEAN_LIMIT), np.float32(_SHIFT_LIMIT), np.float32(_LOG_SQRT_2PI)
LOWEST_LOG_STD, HIGHEST_LOG_STD = np.float32(LOG_STD_RANGE[0]), np.float32(LOG_STD_RANGE[1])


@inline
def squash(output: np.float32, limit: np.float32) -> np.float32:
    return limit * tanh(output / limit)


@inline
def squash_slope(squashed: np.float32, limit: np.float32) -> np.float32:
    return ONE - squashed * squashed / (limit * limit)


class Draws(Struct):
    """What the kernels below read and write, for one batch of observations."""

    distribution: Categorical
    generator: Generator
    quantiles: DoubleMatrix  # the uniform draws behind each row's choices, or 0 for none yet
    hold_chance: float  # the probability that a row reuses its draws
    normals: Matrix  # the same for the draws of its parameters
    parameter_hold_chance: float
    first_mean: int  # among the actor's outputs
    log_std: Vector  # of a GAUSSIAN
    head_stds: Indices
    state_dependent_std: bool
    prior: Vector
    blank: Vector  # the flat action with no option chosen
    actions: Actions
    log_probs: Matrix  # of the choices, then of GAUSSIAN parameters
    flat: Matrix
    clipped: Matrix


class Actor:
    """Acts for ``n`` observations at a time. Results are in ``draws``, until the next call."""

    def __init__(self, policy: Any, module: Any, extractor: Any, followers: Any, n: int):
        self.n, self.policy, self.inputs = n, policy, Inputs(Encoding(policy, extractor), n)
        self.network = network = compiled_network(module, self.inputs)
        self.tables = tables = Tables(policy.spaces.layout)
        blank = np.full(tables.n_slots, -1, np.float32)
        blank[policy.spaces.layout.parameter_slot] = 0
        self.draws = Draws(
            distribution=Categorical(tables, network, self.inputs, followers),
            generator=Generator(),
            quantiles=np.zeros((n, tables.n_choices)),
            hold_chance=0.0,
            normals=zeros(n, tables.n_columns),
            parameter_hold_chance=0.0,
            first_mean=tables.n_options,
            blank=blank,
            actions=Actions(tables, n),
            log_probs=zeros(2, n),
            flat=zeros(n, tables.n_slots),
            clipped=zeros(n, tables.n_slots),
        )
        self.compact = CompactActions(self.draws.actions.choices, self.draws.actions.parameters)
        self._has_graph = bool(policy.spaces.layout.entities.link_keys)
        self.reseed = self.draws.generator.reseed

    def act(self, observations: Any, deterministic: bool) -> None:
        """Draw the policy's actions."""
        raise NotImplementedError

    def _see(self, observations: Any) -> None:
        if self._has_graph:
            self.policy.spaces.check_unscaled(observations)
        if not self.inputs.read(observations):
            self.policy.obs_to_tensor(observations)  # names the key, if it is a matter of NaN
            raise ValueError(f"The observation {observations} is outside the space {self.policy.observation_space}.")
        self.network.run(self.n)

    def _draw(self, rule: int, random_share: float, family: int, noise: float) -> None:
        outcome = draw(self.draws, rule, random_share, family, noise)
        if outcome == NO_LEGAL_OPTION:
            self.policy.spaces.masks.check_playable(self.inputs.flags, self.draws.actions.choices)
        if outcome != SOUND:
            raise ValueError(
                "The policy's outputs are NaN or infinite, so no action was chosen. If training did this, lower the "
                "learning rate, or pass normalize=True."
            )


def compiled_network(module: Any, inputs: Inputs, gradients: Gradients | None = None) -> Network:
    """An entity network, or the modules of an MLP, in the engine."""
    build = CompiledEntityNetwork if isinstance(module, EntityNetwork) else Mlp.of
    return build(module, inputs.features, gradients)


class OnPolicyActor(Actor):
    """:class:`~sb3_hybrid.policies.on_policy.HybridPolicy`'s actor in the engine."""

    def __init__(self, policy: Any, n: int):
        super().__init__(
            policy, on_policy_networks(policy)[ACTOR], policy.pi_features_extractor, policy.follower_net, n
        )
        self.draws.head_stds = policy.head_stds
        self.draws.log_std, self.draws.state_dependent_std = memory(policy.log_std), policy.state_dependent_std

    def act(self, observations: Any, deterministic: bool) -> None:
        self._see(observations)
        self._draw(BEST if deterministic else SAMPLED, 0.0, GAUSSIAN, 1.0 - deterministic)


class Critic:
    """Its value function, for any number of observations."""

    def __init__(self, policy: Any):
        self._encoding, self._heads = Encoding(policy, policy.vf_features_extractor), policy.value_heads()
        self._batch = Inputs(self._encoding, BATCH_SIZE // (1 + self._encoding.n_features // MANY_FEATURES) or 1)
        self._network = compiled_network(on_policy_networks(policy)[CRITIC], self._batch)

    def __call__(self, observations: Any) -> np.ndarray:
        """The value of each stream of reward."""
        size = len(next(iter(observations.values())) if self._encoding.is_dict else observations)
        inputs = Inputs(self._encoding, size)
        inputs.read(observations)
        values = np.empty((inputs.n, self._network.outputs.shape[1]), np.float32)
        for start in range(0, inputs.n, self._batch.n):
            rows = np.arange(start, min(start + self._batch.n, size))
            gather(inputs, rows, self._batch)
            self._network.run(len(rows))
            values[rows] = self._network.outputs[: len(rows)]
        for head, streams in (each for each in self._heads if isinstance(each[0], ValueHead)):
            values[:, streams] = values[:, streams] * memory(head.scale) + memory(head.shift)
        return values


@kernel
def draw(draws: Draws, rule: int, random_share: float, family: int, noise: float) -> int:
    """
    Choose options and parameters from the actor's outputs, and write them as compact and as flat actions.

    :param random_share: The chance that a choice takes a legal option from the prior instead.
    :param noise: Multiplies a parameter's standard deviation, which is 1 if it is ``CLAMPED``.
    """
    distribution, generator, actions, tables = draws.distribution, draws.generator, draws.actions, draws.actions.tables
    outputs, outcome, scale = distribution.actor.outputs, SOUND, np.float32(noise)
    for row in range(len(actions.choices)):
        holds = draws.hold_chance > 0 and draws.quantiles[row, 0] > 0 and uniform(generator) < draws.hold_chance
        for choice in tables.order:
            if sets.starts_at(distribution.sets, choice):
                sets.prepare(distribution.sets, outputs[row], distribution.inputs, row, actions, row, rule == BEST)
            first, stop = categorical.span(tables, choice)
            at_random = random_share > 0 and uniform(generator) < random_share
            if at_random:
                for option in range(first, stop):
                    distribution.log_probs[option] = draws.prior[option]
            elif rule == GIVEN and categorical.is_legal(distribution, row, choice, actions, row):
                continue
            elif rule == GIVEN:
                for option in range(first, stop):
                    distribution.log_probs[option] = ZERO
            else:
                categorical.read_logits(distribution, row, choice, actions, row)
            categorical.mask(distribution, row, choice, actions, row)
            if rule != SAMPLED and not at_random:
                actions.choices[row, choice] = categorical.best_option(distribution, choice)
            else:
                categorical.softmax(distribution, choice)
                if not holds:
                    draws.quantiles[row, choice] = uniform(generator)
                actions.choices[row, choice] = categorical.sample(distribution, choice, draws.quantiles[row, choice])
        look_up(actions, row)

        flat, clipped, discrete, continuous = draws.flat[row], draws.clipped[row], ZERO, ZERO
        for slot in range(len(flat)):
            flat[slot] = draws.blank[slot]
        for choice in range(tables.n_choices):
            option = tables.choice_first_option[choice] + actions.choices[row, choice]
            if tables.option_slot[option] < len(flat):
                flat[tables.option_slot[option]] = ONE
            if actions.active[row, choice]:
                discrete += distribution.log_probs[option]
                if not categorical.is_legal(distribution, row, choice, actions, row):
                    outcome = NO_LEGAL_OPTION
        keeps_normals = draws.parameter_hold_chance > 0
        if keeps_normals and not (draws.normals[row, 0] != 0 and uniform(generator) < draws.parameter_hold_chance):
            for column in range(tables.n_columns):
                draws.normals[row, column] = normal(generator)
        for column in range(tables.n_columns):
            head, value = actions.heads[row, column], ZERO
            if head >= 0:
                output = outputs[row, draws.first_mean + head]
                shift = draws.normals[row, column] if keeps_normals else scale * normal(generator) if scale else ZERO
                if family == GAUSSIAN:
                    log_std = draws.log_std[draws.head_stds[head]]
                    if draws.state_dependent_std:
                        log_std += squash(outputs[row, draws.first_mean + tables.n_heads + head], SHIFT_LIMIT)
                    value = squash(output, MEAN_LIMIT) + exp(log_std) * shift
                    continuous -= HALF * shift * shift + log_std + LOG_SQRT_2PI
                elif family == SQUASHED:
                    log_std = outputs[row, draws.first_mean + tables.n_heads + head]
                    value = tanh(output + exp(clip(log_std, LOWEST_LOG_STD, HIGHEST_LOG_STD)) * shift)
                elif family == CLAMPED:
                    value = clip(clip(output, -ONE, ONE) + shift, -ONE, ONE)
                else:
                    value = np.float32(2 * uniform(generator) - 1)
                flat[tables.head_slot[head]] = value
                if not abs(value) < math.inf:
                    outcome = NOT_FINITE
            actions.parameters[row, column] = value
        for slot in range(len(flat)):
            clipped[slot] = clip(flat[slot], -ONE, ONE)
        draws.log_probs[0, row], draws.log_probs[1, row] = discrete, continuous
        if not abs(discrete) < math.inf:
            outcome = NOT_FINITE
    return outcome
