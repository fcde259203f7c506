"""What every hybrid policy needs: the layout on its device, masks from observations, and a prior over options."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_hybrid.actions.layout import Layout
from sb3_hybrid.actions.masks import MASK_KEY, Masks, has_mask
from sb3_hybrid.actions.space import require_hybrid
from sb3_hybrid.tensor_layout import TensorLayout

OptionPrior = Sequence[float] | Mapping[str, Sequence[float]] | None


class PolicySpaces:
    """
    A policy's checked view of its spaces.

    :param user: The policy's name, for error messages.
    :param use_sde: Refused if true.
    """

    def __init__(self, observation_space: spaces.Space, action_space: spaces.Space, user: str, use_sde: bool = False):
        self.layout = require_hybrid(action_space, user).layout
        if use_sde:
            raise ValueError(f"{user} does not support gSDE, which has no notion of a choice. Set use_sde=False.")
        self.masks: Masks | None = None
        if has_mask(observation_space):
            assert isinstance(observation_space, spaces.Dict)
            self.masks = Masks(self.layout)
            self.masks.check_space(observation_space[MASK_KEY])
        self._tensors = TensorLayout(self.layout)

    def tensors(self, device: th.device) -> TensorLayout:
        """The layout on ``device``. It is no torch buffer, so that saved weights hold weights only."""
        if self._tensors.device != device:
            self._tensors = TensorLayout(self.layout, device)
        return self._tensors

    def mask(self, observations: Any) -> th.Tensor | None:
        return None if self.masks is None else observations[MASK_KEY]

    def check_playable(self, observations: Any, choices: th.Tensor) -> None:
        """Before acting, refuse a mask that leaves an active choice no option. Training batches may hold such."""
        if self.masks is not None and not th.jit.is_tracing():  # an exported graph cannot raise
            self.masks.check_playable(observations[MASK_KEY].cpu().numpy(), choices.cpu().numpy())


def prior_logits(layout: Layout, prior: OptionPrior) -> th.Tensor:
    """One logit an option, from relative weights for the only choice, or for any choices by path."""
    logits = th.zeros(layout.routing.n_options)
    if prior is None:
        return logits
    if not isinstance(prior, Mapping):
        if len(layout.tree.choices) != 1:
            raise ValueError('option_prior: say which choice the weights are for, as in {"verb": [2, 1, 1]}.')
        prior = {layout.tree.choices[0].path: prior}
    for path, given in prior.items():
        node, element = layout.tree.find(path, "option_prior")
        if node.kind not in ("choice", "bit") or (element is None and node.size != 1):
            raise ValueError(f"option_prior: {path!r} is not a single choice. Name a Discrete, or one element.")
        index = node.first + (element or 0)
        n, first = layout.tree.choices[index].n, layout.routing.choice_first_option[index]
        weights = np.asarray(given, np.float64)
        if weights.shape != (n,) or not (np.isfinite(weights) & (weights > 0)).all():
            raise ValueError(f"option_prior: {path!r} needs {n} positive weights, one an option, not {given!r}.")
        logits[first : first + n] = th.as_tensor(np.log(weights / weights.mean()))
    return logits
