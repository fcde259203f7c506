"""``ent_coef_discrete="auto"``: the weight that keeps the choices' entropy near a target."""

import math

import numpy as np
from stable_baselines3.common.utils import LinearSchedule

from sb3_hybrid.actions.constraints.masks import MASK_KEY, has_mask
from sb3_hybrid.actions.constraints.moving_totals import TOTALS_KEY, has_totals
from sb3_hybrid.algorithms.learned import Learned
from sb3_hybrid.buffers.rollout import HybridRolloutBuffer, merge_steps

START, LOWEST, HIGHEST = 0.05, 1e-3, 2.0
GAIN = 2.0
# Every option keeps being tried until its parameters are good
DEFAULT_TARGET = LinearSchedule(0.9, 0.0, 0.4)
PRETRAINED_TARGET = LinearSchedule(0.1, 0.0, 0.6)


class EntropyController(Learned):
    """Steers the weight. Saved models refer to this class."""

    _learned = ("weight",)

    def __init__(self, weight: float = START):
        self.weight = weight

    def update(self, entropy: float, greatest: float, target: float) -> None:
        """Raise the weight if ``entropy`` is less than the share ``target`` of ``greatest``, or else lower it."""
        if greatest > 0:  # or there was nothing to choose
            self.weight = min(max(self.weight * math.exp(GAIN * (target - entropy / greatest)), LOWEST), HIGHEST)


def greatest_entropy(buffer: HybridRolloutBuffer) -> float:
    """The mean entropy of a rollout's active choices, had each been even among its legal options."""
    routing = buffer.action_space.layout.routing
    legal = np.ones((1, routing.n_options))
    if has_mask(buffer.observation_space):
        flags = merge_steps(buffer.observations[MASK_KEY])
        legal = np.pad(flags, ((0, 0), (0, routing.n_options - flags.shape[1])), constant_values=1)
    counts = np.add.reduceat(legal, routing.choice_first_option, 1, np.float64)
    entropies = np.log(counts.clip(1)) * routing.active_choices(merge_steps(buffer.choices))
    means, layout = entropies.mean(0), buffer.action_space.layout
    for index, bits in enumerate(layout.sets, start=len(layout.sums)):
        moves = has_totals(buffer.observation_space, layout)
        totals = merge_steps(buffer.observations[TOTALS_KEY]).mean(0) if moves else layout.declared_totals
        n_free = round(means[bits.columns].sum() / math.log(2))
        least, most = (min(max(round(end), 0), n_free) for end in totals[:, index])
        means[bits.columns] = math.log(sum(math.comb(n_free, k) for k in range(least, most + 1))) / bits.node.size
    return float(means.sum())
