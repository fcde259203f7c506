"""The figures that HybridPPO logs after each update."""

import numpy as np

from sb3_hybrid.algorithms.ppo.update import Report, Settings


def approx_kl(log_ratio: np.ndarray) -> np.ndarray:
    """Each sample's estimate of KL(old ‖ new), never negative. See http://joschu.net/blog/kl-approx.html"""
    return np.expm1(log_ratio) - log_ratio


def summarise(epochs: list[list[Report]], settings: Settings) -> dict[str, float]:
    """Means over minibatches, under SB3's names. As there, KL covers the last epoch and loss the last minibatch."""
    reports = [report for epoch in epochs for report in epoch]
    sizes = np.array([report.log_ratio.shape[1] for report in reports])

    def minibatch_means(per_sample: np.ndarray) -> np.ndarray:
        return np.add.reduceat(per_sample, np.cumsum(sizes) - sizes, 1, np.float64) / sizes

    parts = np.concatenate([report.log_ratio for report in reports], 1)
    log_ratio = np.vstack([parts, parts.sum(0)])
    kl = minibatch_means(approx_kl(log_ratio))[:, -len(epochs[-1]) :].mean(1)
    clipped = minibatch_means(np.abs(np.expm1(log_ratio)) > settings.clip_range).mean(1)
    entropy = minibatch_means(np.concatenate([report.entropy for report in reports], 1))
    bonus = np.dot([settings.ent_coef_discrete, settings.ent_coef_continuous], entropy[:, -1])

    figures = {
        "policy_gradient_loss": np.mean([report.policy_loss for report in reports]),
        "value_loss": np.mean([report.value_loss for report in reports]),
        "loss": reports[-1].policy_loss + settings.vf_coef * reports[-1].value_loss - bonus,
        "entropy_loss": -entropy.sum(0).mean(),
        "entropy_discrete": entropy[0].mean(),
        "entropy_continuous": entropy[1].mean(),
    }
    for row, suffix in enumerate(("_discrete", "_continuous", "")):
        figures[f"approx_kl{suffix}"], figures[f"clip_fraction{suffix}"] = kl[row], clipped[row]
    return {name: float(value) for name, value in figures.items()}
