"""``trial_share``: episodes beside training's, which measure how to start and judge the policy that is returned."""

import copy
import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch as th

from sb3_hybrid.algorithms.cost_limits import TOLERANCE
from sb3_hybrid.algorithms.diagnosis import far_below
from sb3_hybrid.buffers.rollout import merge_steps, stack_steps
from sb3_hybrid.policies.base import ConstrainedPolicy
from sb3_hybrid.stepping.side_play import SidePlay

Act = Callable[[Any], np.ndarray]
#: A model's ``_play_trial``
Play = Callable[..., SidePlay]
Weights = dict[str, th.Tensor]

USUAL_SHARE = 0.03
START_KEY, JUDGING_KEY, FEATURES_KEY = range(3)
# Features are measured on this many random episodes, cut to this many steps
SHORT_EPISODES, SHORT_STEPS = 16, 16
# Where parameters may start, as shares of the way from the middle of their ranges to 0. The first wins a tie.
STARTS = (0.0, 0.6, 0.9, -0.6)
FEWEST_EPISODES, FEWEST_STEPS, MOST_EPISODES = 4, 32, 1000
# How many lines to search for a policy that keeps its limits, and how many policies to try on each
MOST_LINES, MOST_TRIES = 4, 14
# How many times as far as the cautious update the search may go
FARTHEST = 30
# The share of a limit that may go unused
SLACK = 0.05
OTHERS_PRICE = 0.5
# The standard errors by which a cost must be within its tolerance, for 95% confidence
CONFIDENCE = 1.65


def snapshot(policy: ConstrainedPolicy) -> Weights:
    return copy.deepcopy(policy.state_dict())


def random_play(policy: ConstrainedPolicy, n_envs: int, means: np.ndarray | None = None, std: float = 0.0) -> Act:
    """Legal options at random. Parameters are uniform, or else Gaussian about these flat values."""
    generator, slots = np.random.default_rng(0), policy.spaces.layout.parameter_slot

    def act(observations: Any) -> np.ndarray:
        flat = policy.spaces.constraints.sample(generator, n_envs, observations)
        if means is not None:
            flat[:, slots] = generator.normal(means[slots], std, (n_envs, len(slots))).clip(-1, 1)
        return flat

    return act


def measure_features(play: Play, policy: ConstrainedPolicy, n_envs: int) -> None:
    """Fit a new normalizer to how episodes start, to how much a step changes, and to what no action changes."""
    if policy.normalizer is None or not policy.normalizer.slices:
        return
    at_random = random_play(policy, n_envs)
    runs: list[list[Any]] = []

    def act(observations: Any) -> np.ndarray:
        runs[-1].append(observations)
        return at_random(observations)

    def seen(some: list[list[Any]], part: slice) -> Any:
        return merge_steps(stack_steps([observations for run in some for observations in run[part]]))

    n_turns = math.ceil(SHORT_EPISODES / n_envs)
    for turn in [*range(n_turns)] * 2:
        runs.append([])
        play(act, n_envs, FEATURES_KEY + turn, max_steps=SHORT_STEPS)
    first, again, later = runs[:n_turns], runs[n_turns:], slice(1, None)
    if max(map(len, first)) > 1:
        repeated = seen(again, later) if list(map(len, first)) == list(map(len, again)) else None
        policy.normalizer.fit(seen(first, slice(1)), seen(first, slice(-1)), seen(first, later), repeated)


def best_start(play: Play, policy: ConstrainedPolicy, n_envs: int, std: float, budget: float) -> float:
    """Which of :data:`STARTS` returns the most, with noise of this ``std``, in about ``budget`` steps."""
    zeros, n_episodes = policy.spaces.layout.zero_slots, max(n_envs, FEWEST_EPISODES)
    if not zeros.any() or (max_steps := int(budget / len(STARTS) / n_episodes)) < FEWEST_STEPS / 4:
        return STARTS[0]
    acts = (random_play(policy, n_envs, share * zeros, std) for share in STARTS)
    returns = [play(act, n_episodes, START_KEY, (), max(max_steps, FEWEST_STEPS)).returns for act in acts]
    gains = np.array(returns) - returns[0]
    is_clear = gains.mean(1) > 2 * _standard_error(gains.T)
    return STARTS[np.argmax(gains.mean(1) * is_clear)]


def _standard_error(samples: np.ndarray) -> np.ndarray:
    return samples.std(0, ddof=1) / math.sqrt(len(samples))


class Judge:
    """
    Plays the deterministic policy at the end of a run, always on the same episodes.

    :param act: Gives the policy's deterministic actions.
    :param n_episodes: How many the budget allows, in all.
    """

    def __init__(
        self,
        play: Play,
        policy: ConstrainedPolicy,
        act: Act,
        limits: Mapping[str, float],
        n_envs: int,
        n_episodes: float,
        length: float,
    ):
        self._play, self._policy, self._act, self._keys = play, policy, act, list(limits)
        self._limits, self._n_envs, self._max_steps = np.array(list(limits.values())), n_envs, int(10 * length) + 100
        self._highest = self._limits + TOLERANCE * abs(self._limits)
        self._n_episodes = self._whole_rounds(min(n_episodes / 3, MOST_EPISODES))
        self._n_probes = self._whole_rounds(self._n_episodes / 4)
        self._trained = self._try(self._n_episodes)
        #: What the policy's episodes return, and their mean costs.
        self.returns, self.costs = self._trained.returns, self._trained.costs.mean(0)

    def meet_limits(self, lower_costs: Callable[[np.ndarray], None], is_priced: np.ndarray) -> None:
        """
        Where a cost may be past its limit, or a priced one is far below it, bisect along a direction in which it falls.

        :param lower_costs: Changes the weights so as to lower the costs, with these prices.
        """
        highest = self._safe_costs()
        aim, is_over = np.minimum(highest, self._limits), (self.costs > highest).any()
        # Raising a cost on the word of lucky episodes would break a limit that training kept, so that takes more proof
        lowest = aim - SLACK * abs(self._limits) - CONFIDENCE * _standard_error(self._trained.costs)
        wrong = self.costs > aim if is_over else is_priced & (self.costs < lowest)
        if not wrong.any():
            return
        trained = self._best = snapshot(self._policy)
        generator = th.Generator().manual_seed(0)
        try:
            # The other priced costs must not rise as this one falls
            prices = np.maximum(wrong, OTHERS_PRICE * is_priced * is_over)
            lower_costs(prices / np.maximum(abs(self._limits), abs(self.costs)).clip(1e-300))
            sign = 1 if is_over else -1
            step = {name: sign * (cautious - trained[name]) for name, cautious in self._policy.state_dict().items()}
            for _ in range(MOST_LINES):
                if not self._bisect(trained, step, wrong, is_over):
                    break
                # Several states changed their choices at once. Along another line, they do so in another order.
                step = {
                    name: each * 2 * th.rand(each.shape, generator=generator).to(each) for name, each in step.items()
                }
        finally:
            self._policy.load_state_dict(self._best)

    def _bisect(self, trained: Weights, step: Weights, wrong: np.ndarray, is_over: bool) -> bool:
        """Note the best policy on a line. Return whether the ``wrong`` costs jump across their aim there."""
        (returns, costs), near, far = self._trained, 0.0, math.inf
        for _ in range(MOST_TRIES):
            if (share := (near + far) / 2 if far < math.inf else max(3 * near, 0.25)) > FARTHEST:
                return False
            self._policy.load_state_dict({name: start + share * step[name] for name, start in trained.items()})
            # A few episodes tell the change well, since they are paired
            probe = self._try(self._n_probes)
            new_returns = returns + (probe.returns - returns[: self._n_probes]).mean()
            changes = probe.costs - costs[: self._n_probes]
            new_costs, highest = costs.mean(0) + changes.mean(0), self._safe_costs(_standard_error(changes))
            aim = np.minimum(highest, self._limits)
            keeps = (new_costs <= np.where(wrong, aim, np.maximum(highest, costs.mean(0)))).all()
            has_crossed = (new_costs <= aim)[wrong].all() if is_over else not keeps
            near, far = (near, share) if has_crossed else (share, far)
            if keeps and ((is_over and self._best is trained) or new_returns.mean() > self.returns.mean()):
                self._best, self.returns, self.costs = snapshot(self._policy), new_returns, new_costs
                if (new_costs >= aim - TOLERANCE * abs(self._limits))[wrong].any():
                    return False
        return bool((self.costs < aim - SLACK * abs(self._limits))[wrong].all())

    def _safe_costs(self, further_error: Any = 0.0) -> np.ndarray:
        """The highest mean costs at which the true ones are within the tolerance, even if these episodes were lucky."""
        return self._highest - CONFIDENCE * np.hypot(_standard_error(self._trained.costs), further_error)

    def keep_the_better(self, before: Weights) -> None:
        """Go back to the weights that the run began with, if they keep the limits and are clearly better."""
        best = snapshot(self._policy)
        try:
            self._policy.load_state_dict(before)
            returns, costs = self._try(self._n_episodes)
            leads = returns - self.returns
            returns_more = leads.mean() > _standard_error(leads)
            if (costs.mean(0) <= self._highest).all() and (returns_more or (self.costs > self._highest).any()):
                best = before
        finally:
            self._policy.load_state_dict(best)
        if best is before:
            warnings.warn(
                f"This run did not improve on the pretrained policy, which is kept: on the same {len(returns)} "
                f"episodes it returns {returns.mean():.5g}, and the trained one {self.returns.mean():.5g}"
                f"{'' if returns_more else ' at too high a cost'}. Train for longer.",
                stacklevel=2,
            )
            self.returns, self.costs = returns, costs.mean(0)

    def check_against_random_play(self, largest_reward: float) -> None:
        """:param largest_reward: A rare one of this size may be missing from the episodes, a few times over."""
        theirs = self._try(self._n_episodes, random_play(self._policy, self._n_envs)).returns
        if far_below(self.returns, theirs, margin=3 * largest_reward / len(theirs), paired=True):
            warnings.warn(
                f"The agent is worse than random play: on the same {len(theirs)} episodes it returns "
                f"{self.returns.mean():.4g}, and random play {theirs.mean():.4g}. Train for longer, start from a rule "
                "with pretrain(), and declare entities if the action has many similar parts.",
                stacklevel=2,
            )

    def _whole_rounds(self, n_episodes: float) -> int:
        return self._n_envs * max(int(n_episodes / self._n_envs), math.ceil(FEWEST_EPISODES / self._n_envs))

    def _try(self, n_episodes: int, act: Act | None = None) -> SidePlay:
        return self._play(act or self._act, n_episodes, JUDGING_KEY, self._keys, self._max_steps)
