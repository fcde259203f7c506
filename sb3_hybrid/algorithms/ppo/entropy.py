"""``ent_coef_discrete="auto"``: the weight that keeps the choices' entropy near a target."""

import math

from stable_baselines3.common.utils import LinearSchedule

from sb3_hybrid.algorithms.learned import Learned

START, LOWEST, HIGHEST = 0.05, 1e-3, 2.0
GAIN = 2.0
FIRST_TARGET = 0.9
# That target falls to 0 over this share of a run at a weight of 1, within these bounds
USUAL_SHARE, SHORTEST, LONGEST = 0.3, 0.1, 0.6
PRETRAINED_TARGET = LinearSchedule(0.1, 0.0, 0.6)


class EntropyController(Learned):
    """Steers the weight. Saved models refer to this class."""

    _learned = ("weight",)
    _peak = START

    def __init__(self, weight: float = START):
        self.weight = weight

    def falling_target(self, progress: float) -> float:
        """
        ``target_entropy_discrete="auto"``, which keeps options in use while their parameters are learned.

        The weight that this has taken is the price of randomness, in the advantages' spread. Where it is high,
        parameters adapt to choices that no good policy makes, so the target falls sooner.
        """
        share = min(max(USUAL_SHARE / self._peak**2, SHORTEST), LONGEST)
        return FIRST_TARGET * max(1 - progress / share, 0.0)

    def update(self, entropy: float, greatest: float, target: float) -> None:
        """Raise the weight if ``entropy`` is less than the share ``target`` of ``greatest``, or else lower it."""
        if greatest > 0:  # or there was nothing to choose
            self.weight = min(max(self.weight * math.exp(GAIN * (target - entropy / greatest)), LOWEST), HIGHEST)
            self._peak = max(self._peak, self.weight)
