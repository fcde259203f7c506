"""Logging how often each option is chosen."""

import numpy as np
from stable_baselines3.common.logger import Logger

from sb3_hybrid.actions.layout.layout import Layout
from sb3_hybrid.utils.logging import log_name, record

MAX_LOGGED_OPTIONS = 1024
MAX_PRINTED_OPTIONS = 16


def log_option_usage(logger: Logger, layout: Layout, choices: np.ndarray) -> None:
    """
    Record ``choices/<path>/<option>``: an option's share of the steps in which its choice was active.

    :param choices: ``(steps, n_choices)`` option indices.
    """
    routing = layout.routing
    if not layout.tree.n_visible or routing.n_options > MAX_LOGGED_OPTIONS:
        return
    active = routing.active_choices(choices)
    counts = np.bincount((choices + routing.choice_first_option)[active], minlength=routing.n_options)
    shares = counts / np.maximum(active.sum(0), 1)[routing.option_choice]
    names = [
        f"{choice.path or 'action'}/{choice.start + i}"
        for choice in layout.tree.visible_choices
        for i in range(choice.n)
    ]
    for name, share in zip(names, shares.tolist(), strict=False):
        record(logger, f"choices/{log_name(name)}", share, printed=len(names) <= MAX_PRINTED_OPTIONS)
