"""``ent_coef_discrete="auto"``: the weight that keeps the choices' entropy near a target."""

import math

from stable_baselines3.common.utils import LinearSchedule

from sb3_hybrid.algorithms.learned import Learned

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
