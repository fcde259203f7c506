"""
Taking luck out of advantages.

*Luck* is the input-dependent baseline of Mao et al., arXiv 1807.02264: the part of an advantage that is due to the
env's own random numbers. Episodes that start from one seed share it.
"""

import numpy as np

# The most rollouts for which steps wait for the other episodes of their seed
PATIENCE = 16


def luck_keys(groups: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """An episode's group and a step's place in it, as one number."""
    return (groups << 32) + steps


def explained_share(luck: np.ndarray, advantages: np.ndarray) -> float:
    """The share of the advantages' variance that was luck."""
    total = advantages.var((0, 1), np.float64).sum()
    return float(1 - (advantages - luck).var((0, 1), np.float64).sum() / total) if total else 0.0


class LuckBaseline:
    """Matches the steps of a group's episodes by their places, across rollouts too."""

    def __init__(self) -> None:
        self._waiting: list[tuple[np.ndarray, np.ndarray]] = []

    def __call__(self, advantages: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """
        The part of each advantage that the same step of the group's other episodes predicts, by least squares.

        Those do not depend on this episode's actions, so it adds no bias.

        :param advantages: The rollout's, ``(n_steps, n_envs, n_streams)``.
        :param keys: Its :func:`luck_keys`.
        """
        own = advantages.reshape(keys.size, -1) - advantages.mean((0, 1), np.float64)
        # The columns change if gae_lambda stops or starts being measured
        self._waiting = [rollout for rollout in self._waiting if rollout[1].shape[1] == own.shape[1]]
        all_keys, values = (np.concatenate(each) for each in zip(*self._waiting, (keys.ravel(), own), strict=True))
        order = all_keys.argsort(kind="stable")
        distinct, firsts, counts = np.unique(all_keys[order], return_index=True, return_counts=True)
        group = np.searchsorted(distinct, keys.ravel())
        n_others, others = counts[group, None] - 1, np.add.reduceat(values[order], firsts)[group] - own

        # With a correlation r between any two, the best guess from n others is r / (1 + (n - 1)·r) times their sum
        products, squares = (own * others).sum(0), (n_others * own**2).sum(0)
        correlation = np.divide(products, squares, out=np.zeros_like(squares), where=squares > 0).clip(0, 1)
        luck = others * correlation / np.maximum(1 + (n_others - 1) * correlation, correlation + 1e-12)

        oldest = keys[-1].min() >> 32 << 32
        kept = [(each[each >= oldest], rows[each >= oldest]) for each, rows in (*self._waiting, (keys.ravel(), own))]
        self._waiting = [rollout for rollout in kept if len(rollout[0])][-PATIENCE:]
        return luck.reshape(advantages.shape).astype(np.float32)
