"""``cost_limits``: a Lagrange multiplier for each cost. Saved models refer to this module's path."""

import math
import warnings
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
from stable_baselines3.common.logger import Logger

from sb3_hybrid.algorithms.learned import Learned
from sb3_hybrid.buffers.costs import read_costs
from sb3_hybrid.utils.infos import names_in
from sb3_hybrid.utils.logging import log_name, record

# The controller's proportional gain, and its integral gain for a whole run, so that the budget does not matter.
# An off-policy actor reacts late to a new multiplier, and would oscillate with the higher gains.
ON_POLICY_GAINS, OFF_POLICY_GAINS = (4.0, 60.0), (0.3, 30.0)
# For this share of a run, exploration causes most costs. A critic would be slow to forget a high multiplier.
OFF_POLICY_WARM_UP = 0.5
LONGEST_STEP = 0.3
N_ADJUSTMENTS, LEAST_EPISODES = 300, 8
# After this share of a run with too few episodes, the steps' mean cost stands in for them
LONGEST_WAIT = 0.02
# A multiplier's range, as multiples of the ratio of the rewards' spread to the cost's
FINEST, HIGHEST_IN_WARM_UP, HIGHEST = 0.03, 1.0, 300.0
# The final check of a cost takes its mean over this many episodes, which may pass the limit by this share
REPORTED_EPISODES, TOLERANCE = 100, 0.02
# By then every key should have been seen
PATIENCE_STEPS, PATIENCE_EPISODES = 5000, 20


def check_cost_limits(limits: Any) -> dict[str, float] | None:
    """The argument as a dict of floats, or None if it sets no limit."""
    if limits is None:
        return None
    if not isinstance(limits, Mapping):
        raise TypeError(f'cost_limits is {limits!r}. Give a limit for each info key, as in {{"missed": 4}}.')
    for key, limit in limits.items():
        if not isinstance(key, str) or not isinstance(limit, Real) or not math.isfinite(limit):
            raise ValueError(f"cost_limits has {key!r}: {limit!r}. Give an info key and a finite number.")
    return {key: float(limit) for key, limit in limits.items()} or None


class Multipliers(Learned):
    """
    What a unit of each cost takes off the reward, steered so that the cost's mean over episodes meets its limit.

    It is a PI controller (Stooke et al., https://arxiv.org/abs/2007.03964) that is free of units: its error is a share
    of the limit, and its output is the logarithm of the multiplier, which falls to 0 for a limit that is slack.
    """

    _learned = ("values", "_integrals", "_moments")
    # For a model that was saved without them
    _keeps_episodes = False
    _played: np.ndarray | None = None
    _unjudged: Any = 0.0

    def __init__(self, keys: Sequence[str], gains: tuple[float, float]):
        self.keys, self._gains = list(keys), gains
        self.values, self._integrals = np.zeros((2, len(keys)))
        self._moments = np.zeros((3, 1 + len(keys)))  # of a step's reward and costs: count, sum, sum of squares
        self._seen_keys: set[Any] = set()
        self.start_run(0, 0)

    @property
    def is_running(self) -> bool:
        return len(self._sums) > 0

    def start_run(self, n_envs: int, timesteps: int) -> None:
        """Forget the episodes under way, and those that would be reported."""
        self._sums, self._last_adjusted = np.zeros((n_envs, len(self.keys))), timesteps
        self._steps: list[np.ndarray] = []
        self._episodes: list[np.ndarray] = []
        self._recent, self._least = np.zeros((0, len(self.keys))), np.full(len(self.keys), np.inf)
        self._n_steps = self._n_episodes = 0
        self._unjudged = np.zeros(len(self.keys))  # the costs since the last adjustment
        self._keeps_episodes, self._played = False, None

    def note_trial(self, costs: np.ndarray) -> None:
        """Take in the mean costs of deterministic play, which has cut training's episodes short."""
        self._played, self._sums[:] = costs, 0

    def keep_episodes(self) -> None:
        """Report on every episode from here on, since the final policy will be a mean of those that play them."""
        self._keeps_episodes = True

    def observe(self, infos: list[dict[str, Any]], dones: np.ndarray) -> None:
        """Take in a step of each env."""
        self._steps.append(read_costs(infos, self.keys))
        self._sums += self._steps[-1]
        self._n_steps += len(infos)
        for index in dones.nonzero()[0]:
            self._episodes.append(self._sums[index].copy())
            self._n_episodes += 1
            self._sums[index] = 0
        if not self._seen_keys.issuperset(self.keys):
            self._seen_keys |= names_in(infos, self.keys)
            if self._n_steps >= PATIENCE_STEPS and self._n_episodes >= PATIENCE_EPISODES:
                self._check_keys()

    def adjust(
        self, limits: Mapping[str, float], rewards: np.ndarray, now: int, total: int, warm_up: float
    ) -> np.ndarray:
        """
        Move the multipliers if enough episodes have ended, and return the last steps' costs.

        :param rewards: Those steps' rewards, ``(n_steps, n_envs)``.
        :param now: The number of steps so far, out of ``total``.
        :param warm_up: The share of the run in which multipliers may not grow large.
        """
        costs, self._steps = np.array(self._steps[-len(rewards) :]), []
        steps = np.column_stack([rewards.ravel(), costs.reshape(rewards.size, -1)]).astype(np.float64)
        self._moments += [np.full(steps.shape[1], len(steps)), steps.sum(0), np.square(steps).sum(0)]
        self._unjudged += costs.sum((0, 1))
        elapsed, n_envs = (now - self._last_adjusted) / max(total, 1), len(self._sums)
        length = self._n_steps / max(self._n_episodes, n_envs)  # too low until each env has ended an episode
        if len(self._episodes) >= LEAST_EPISODES and elapsed >= 1 / N_ADJUSTMENTS:
            episodes = self._take_episodes()
        elif elapsed >= LONGEST_WAIT and LEAST_EPISODES * length > 2 * LONGEST_WAIT * total:
            self._take_episodes()
            episodes = self._unjudged[None] * length / (now - self._last_adjusted)
        else:
            return costs
        self._last_adjusted, self._unjudged = now, np.zeros(len(self.keys))
        ceiling = HIGHEST_IN_WARM_UP if now < warm_up * total else HIGHEST
        self._steer(np.array([limits[key] for key in self.keys]), episodes, elapsed, ceiling)
        return costs

    def _steer(self, limit: np.ndarray, episodes: np.ndarray, elapsed: float, ceiling: float) -> None:
        size = np.maximum(np.abs(limit), np.abs(episodes).mean(0))
        errors = np.divide(episodes.mean(0) - limit, size, out=np.zeros_like(size), where=size > 0)
        proportional_gain, integral_gain = self._gains
        highest = np.maximum(math.log1p(ceiling / FINEST), self._integrals)  # keep what an earlier run reached
        self._integrals = (self._integrals + min(integral_gain * elapsed, LONGEST_STEP) * errors).clip(0, highest)
        spreads = self._spreads()
        outputs = (self._integrals + proportional_gain * errors).clip(0, highest)
        self.values = FINEST * np.expm1(outputs) * spreads[0] / spreads[1:]

    def log(self, logger: Logger) -> None:
        """Record ``cost/<key>``, the mean over recent episodes, and ``multiplier/<key>``."""
        for index, key in enumerate(self.keys):
            if len(self._recent):
                record(logger, f"cost/{log_name(key)}", self._recent[:, index].mean())
            record(logger, f"multiplier/{log_name(key)}", self.values[index])

    def end_run(self, limits: Mapping[str, float]) -> None:
        """Warn of each limit that the last episodes did not meet."""
        if self._n_episodes:
            self._check_keys()
        elif self._n_steps:
            so_far = ", ".join(f"{key!r}: {cost:.4g}" for key, cost in zip(self.keys, self._sums.mean(0), strict=True))
            warnings.warn(
                f"No episode ended in this run, so the limits on cost could not be checked. Those under way have cost "
                f"{so_far} so far. Train for longer, or with a smaller n_envs.",
                stacklevel=4,
            )
        self._take_episodes()
        played, self._played = self._played, None
        for index, (key, costs) in enumerate(zip(self.keys, self._recent.T, strict=True)):
            if played is not None:
                cost, noise, whose = played[index], 0.0, "deterministic play costs"
            elif len(costs):
                cost, noise = costs.mean(), 2 * costs.std() / math.sqrt(len(costs))
                whose = f"the last {len(costs)} episodes cost"
            else:
                continue
            if cost - limits[key] > max(TOLERANCE * abs(limits[key]), noise):
                warnings.warn(
                    f"The limit of {limits[key]:g} on {key!r} was not met: {whose} {cost:.4g} on average, and the "
                    f"least reached was {min(self._least[index], cost):.4g}. Raise the limit, or train for longer.",
                    stacklevel=4,
                )

    def _take_episodes(self) -> np.ndarray:
        episodes = np.array(self._episodes).reshape(-1, len(self.keys))
        self._episodes.clear()
        self._recent = np.vstack([self._recent, episodes])
        if not self._keeps_episodes:
            self._recent = self._recent[-max(REPORTED_EPISODES, len(episodes)) :]
        if len(self._recent) >= REPORTED_EPISODES:
            self._least = np.minimum(self._least, self._recent.mean(0))
        return episodes

    def _spreads(self) -> np.ndarray:
        """The standard deviation of a step's reward and of each cost, or the size of one that never changes."""
        mean, square = self._moments[1:] / self._moments[0]
        variance = np.where(square - mean**2 > 1e-12 * square, square - mean**2, square)
        return np.sqrt(np.where(variance > 0, variance, 1.0))

    def _check_keys(self) -> None:
        for key in self.keys:
            if key not in self._seen_keys:
                raise ValueError(
                    f"cost_limits names {key!r}, which no step's info has had. The keys seen are "
                    f"{sorted(map(str, self._seen_keys))}. If the cost is rare, report it as 0 on the other steps."
                )
