"""Sampling one step's actions, as ``HybridDistribution.draw`` does."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch as th

from sb3_hybrid.actions.masks import MASK_KEY
from sb3_hybrid.actions.routing import CompactActions
from sb3_hybrid.algorithms.ppo.fast.network import ONE, FlatPolicy
from sb3_hybrid.distributions import LOG_SQRT_2PI
from sb3_hybrid.policies.on_policy import MEAN_LIMIT
from sb3_hybrid.tensor_layout import MASKED

NOISE_BLOCK = 16_384  # numbers drawn at a time
# Up to these sizes, a step's actions are quicker to compute number by number than in arrays
FEW_NUMBERS, FEW_COMBINATIONS = 64, 64

# For one combination of choices: a blank row (the flat action twice, then the parameters), and for each active
# parameter its column, slot, network output and standard deviation
Plan = tuple[list[float], list[tuple[int, int, int, float]]]


class Actor:
    """Acts for a fixed number of envs, for one rollout."""

    def __init__(self, network: FlatPolicy, n_envs: int, n_steps: int):
        self.network, self.layout, self.masks = network, network.policy.spaces.layout, network.policy.spaces.masks
        self.routing = routing = self.layout.routing
        self.n_options, self.std = routing.n_options, np.exp(network.log_std)
        self._inputs: Any = None
        self._envs = np.arange(n_envs)[:, None]
        rng = np.random.default_rng(np.random.randint(2**31, size=4))  # from the global generator, which SB3 seeds
        self._gumbel = _in_blocks(
            lambda shape: -np.log(-np.log(rng.random(shape, np.float32) + 1e-20)), n_steps, n_envs, self.n_options
        )
        self._normal = _in_blocks(
            lambda shape: rng.standard_normal(shape, np.float32), n_steps, n_envs, routing.n_columns
        )

    def act(self, observations: Any) -> tuple[CompactActions, np.ndarray, np.ndarray]:
        """Return the same actions three times: compact, flat, and flat but clipped to ±1."""
        self._inputs = self.network.inputs(observations, self._inputs)
        self._outputs = self.network.actor.forward(self._inputs.T).T
        logits = self._outputs[:, : self.n_options]
        if self.masks is not None:
            np.copyto(logits[:, : self.masks.size], MASKED, where=observations[MASK_KEY] == 0)
        choices = self.layout.best_options(logits + next(self._gumbel))
        if self.masks is not None:
            self.masks.check_playable(observations[MASK_KEY], choices)
        self._noise = next(self._normal)
        return self._add_parameters(choices)

    def score(self, actions: CompactActions) -> tuple[th.Tensor, th.Tensor]:
        """The values and log-probabilities for the last step's actions."""
        routing, logits = self.routing, self._outputs[:, : self.n_options]
        first, (head, active) = routing.choice_first_option, routing.heads(actions.choices)
        shifted = logits - np.maximum.reduceat(logits, first, 1)[:, routing.option_choice]
        discrete = shifted[self._envs, actions.choices + first] - np.log(np.add.reduceat(np.exp(shifted), first, 1))
        continuous = -0.5 * self._noise**2 - self.network.log_std[head] - LOG_SQRT_2PI
        log_probs = (discrete * routing.active_choices(actions.choices)).sum(1) + (continuous * active).sum(1)
        return th.from_numpy(self.network.critic.forward(self._inputs.T).T), th.from_numpy(log_probs)

    def _add_parameters(self, choices: np.ndarray) -> tuple[CompactActions, np.ndarray, np.ndarray]:
        head, active = self.routing.heads(choices)
        means = MEAN_LIMIT * np.tanh(self._outputs[:, self.n_options :][self._envs, head] / MEAN_LIMIT)
        actions = CompactActions(choices, (means + self.std[head] * self._noise) * active)
        flat = self.layout.expand(actions, self.routing.parameter_slots(head, active))
        return actions, flat, np.minimum(np.maximum(flat, -ONE), ONE)


class SmallActor(Actor):
    """For few envs and a small space: looks each combination of choices up once, and then uses Python floats."""

    def __init__(self, network: FlatPolicy, n_envs: int, n_steps: int):
        super().__init__(network, n_envs, n_steps)
        self._plans: dict[tuple[int, ...], Plan] = {}

    def _add_parameters(self, choices: np.ndarray) -> tuple[CompactActions, np.ndarray, np.ndarray]:
        rows, outputs, noise, n_slots = [], self._outputs.item, self._noise.item, self.layout.n_slots
        for env, taken in enumerate(map(tuple, choices.tolist())):
            blank, columns = self._plans.get(taken) or self._plan(taken)
            row = blank.copy()
            for column, slot, output, std in columns:
                value = MEAN_LIMIT * math.tanh(outputs(env, output) / MEAN_LIMIT) + std * noise(env, column)
                row[slot] = row[2 * n_slots + column] = value
                row[n_slots + slot] = 1.0 if value > 1 else -1.0 if value < -1 else value
            rows += row
        table = np.array(rows, np.float32).reshape(len(choices), -1)
        return CompactActions(choices, table[:, 2 * n_slots :]), table[:, :n_slots], table[:, n_slots : 2 * n_slots]

    def _plan(self, taken: tuple[int, ...]) -> Plan:
        choices = np.array([taken])
        head, active = self.routing.heads(choices)
        flat = self.layout.expand(CompactActions(choices, np.zeros(head.shape)))[0].tolist()
        columns = [
            (column, int(self.routing.head_slot[h]), self.n_options + h, float(self.std[h]))
            for column, h in enumerate(head[0].tolist())
            if active[0, column]
        ]
        self._plans[taken] = flat + flat + [0.0] * head.size, columns
        return self._plans[taken]


def make_actor(network: FlatPolicy, n_envs: int, n_steps: int) -> Actor:
    routing = network.policy.spaces.layout.routing
    small = n_envs * routing.n_slots <= FEW_NUMBERS and math.prod(routing.choice_size.tolist()) <= FEW_COMBINATIONS
    return (SmallActor if small else Actor)(network, n_envs, n_steps)


def _in_blocks(draw: Callable[[tuple[int, ...]], np.ndarray], n_steps: int, *shape: int) -> Iterator[np.ndarray]:
    """One array of noise a step, drawn many steps at a time."""
    steps = min(n_steps, 1 + NOISE_BLOCK // (shape[0] * shape[1]))
    while True:
        yield from draw((steps, *shape))
