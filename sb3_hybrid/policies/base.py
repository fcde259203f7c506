"""What every hybrid policy needs: the layout on its device, masks from observations, and a prior over options."""

from collections.abc import Container, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch as th
from gymnasium import Space, spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_hybrid.actions.constraints.constraints import Constraints
from sb3_hybrid.actions.constraints.masks import MASK_KEY, TABLES_KEY
from sb3_hybrid.actions.constraints.moving_bounds import BOUNDS_KEY
from sb3_hybrid.actions.constraints.moving_totals import TOTALS_KEY
from sb3_hybrid.actions.layout.layout import Layout
from sb3_hybrid.actions.space import require_hybrid
from sb3_hybrid.distributions.followers import OptionScores
from sb3_hybrid.distributions.tensor_layout import TensorLayout
from sb3_hybrid.policies.extractors import ConstraintExtractor
from sb3_hybrid.policies.normalizer import NormalizingPolicy, ObservationNormalizer, measured_spaces
from sb3_hybrid.policies.resizing import check_resizable
from sb3_hybrid.policies.wiring import Presence, number_places, shared_numbers

OptionPrior = Sequence[float] | Mapping[str, Sequence[float]] | None
TAKERS = "Use HybridPPO, HybridSAC, PPO, A2C, TRPO or RecurrentPPO."


class Outputs(NamedTuple):
    """
    What any policy's network says about a batch of observations.

    :param scores: A logit or other score for each option, with the masks.
    :param mean: Each head's parameter in deterministic play, on the flat scale and not yet clipped.
    :param log_std: Each head's log standard deviation, if the policy samples its parameters.
    """

    scores: OptionScores
    mean: th.Tensor
    log_std: th.Tensor | None = None


class PolicySpaces:
    """
    A policy's checked view of its spaces.

    :param user: The policy's name, for error messages.
    :param use_sde: Refused if true.
    :param takes: Which of ``"entities"``, ``"teams"``, ``"sets"`` and ``"all_different"`` the policy can use.
    """

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        user: str,
        use_sde: bool = False,
        takes: Container[str] = (),
    ):
        self.layout = layout = require_hybrid(action_space, user).layout
        for name, is_declared, what, fix in (
            ("teams", layout.entities.is_team, "learn a PettingZoo game", "Use HybridPPO."),
            (
                "entities",
                layout.entities,
                "use this env's entities",
                "Use HybridPPO, HybridSAC, PPO, A2C or TRPO. Or pass entities={} to the wrapper.",
            ),
            ("sets", layout.sets, "keep bits to a total (sums_to)", TAKERS),
            ("all_different", layout.all_different, "keep entries all_different", TAKERS),
        ):
            if is_declared and name not in takes:
                raise ValueError(f"{user} cannot {what}. {fix}")
        if use_sde:
            raise ValueError(f"{user} does not support gSDE, which has no notion of a choice. Set use_sde=False.")
        self.constraints = Constraints.carried_by(observation_space, self.layout)
        self.masks = self.constraints.masks
        self._tensors = TensorLayout(self.layout, env_masks="action_masks" in self.constraints.questions)

    def tensors(self, device: th.device) -> TensorLayout:
        """The layout on ``device``. It is no torch buffer, so that saved weights hold weights only."""
        if self._tensors.device != device:
            self._tensors = TensorLayout(self.layout, device, self._tensors.env_masks)
        return self._tensors

    def mask(self, observations: Any) -> th.Tensor | None:
        return None if self.masks is None else observations[MASK_KEY]

    def tables(self, observations: Any) -> th.Tensor | None:
        """The followers' packed tables."""
        return observations[TABLES_KEY] if TABLES_KEY in self.constraints.spaces else None

    def totals(self, observations: Any) -> th.Tensor | None:
        return observations[TOTALS_KEY] if self.constraints.moving_totals else None

    def option_scores(
        self, observations: Any, scores: th.Tensor, context: th.Tensor | None = None, net: th.nn.Module | None = None
    ) -> OptionScores:
        """An actor's scores with the observations' masks, from which to pick choices or get log-probabilities."""
        mask, tables, totals = self.mask(observations), self.tables(observations), self.totals(observations)
        return OptionScores(self.tensors(scores.device), scores, mask, tables, context, net, totals)

    def check_unscaled(self, observations: Any) -> None:
        """Refuse packed flags, or a graph's links, that a wrapper has taken for quantities."""
        for key in (TABLES_KEY, *self.layout.entities.link_keys) if self.masks else ():
            if key in observations and "float" in str(observations[key].dtype):
                raise ValueError(
                    f"{key!r} holds whole numbers, and was turned into floats. Leave it out of norm_obs_keys."
                )

    def check_playable(self, observations: Any, choices: th.Tensor) -> None:
        """Before acting, refuse a mask that leaves an active choice no option. Training batches may hold such."""
        if self.masks is None or th.jit.is_tracing() or th.compiler.is_compiling():  # an exported graph cannot raise
            return
        self.check_unscaled(observations)
        self.masks.check_playable(observations[MASK_KEY].cpu().numpy(), choices.cpu().numpy())


class ConstrainedPolicy(NormalizingPolicy):
    """
    Mixin, listed after SB3's policy class: one way to ask any of our policies for its :meth:`outputs` and its value.

    It also keeps packed tables from any features extractor, and scales moving bounds.
    The policy sets ``spaces`` before it calls SB3's constructor.
    """

    spaces: PolicySpaces
    #: Whether the scores are logits to sample from. Otherwise the highest is played.
    samples_choices: ClassVar[bool] = False

    def outputs(self, obs: PyTorchObs, *memory: Any) -> Outputs:
        """Run the actor. Only a recurrent policy has a :meth:`memory`."""
        raise NotImplementedError

    def value(self, obs: PyTorchObs, *memory: Any) -> th.Tensor:
        """The return that the critic expects, ``(batch,)``."""
        raise NotImplementedError

    def memory(self, state: Any, episode_start: Any) -> tuple[Any, ...]:
        """What those two take after one observation, given these arguments of ``predict``."""
        return ()

    def make_features_extractor(self) -> BaseFeaturesExtractor:
        if not self.spaces.constraints.spaces.keys() & {TABLES_KEY, BOUNDS_KEY}:
            return super().make_features_extractor()
        make = partial(self.features_extractor_class, **self.features_extractor_kwargs)
        return ConstraintExtractor(self.observation_space, self.spaces.constraints, make)

    def _make_normalizer(self) -> ObservationNormalizer:
        layout, parts = self.spaces.layout, measured_spaces(self.observation_space, self.normalize_images)
        if not layout.entities:
            return ObservationNormalizer(parts)
        parts = {key: part for key, part in parts.items() if key not in layout.entities.link_keys}
        by_key = number_places(self.observation_space, self.spaces.constraints)
        places = [place for key in parts for place in by_key[key]]
        return ObservationNormalizer(parts, shared_numbers(layout, places), Presence.of(layout, parts, places))

    def resized(self, observation_space: Space, action_space: Space) -> "ConstrainedPolicy":
        """A policy with these weights, for spaces with other counts of the same entities."""
        action_space = check_resizable((self.observation_space, self.action_space), (observation_space, action_space))
        spaces_given = {"observation_space": observation_space, "action_space": action_space}
        with th.random.fork_rng(devices=[]):
            resized = type(self)(**self._get_constructor_parameters() | spaces_given)
        resized.load_state_dict(self.state_dict())
        return resized.to(self.device)

    def _add_normalizer(self) -> None:
        super()._add_normalizer()
        assert self.normalizer is not None
        for module in self.modules():
            if isinstance(module, ConstraintExtractor) and BOUNDS_KEY in self.normalizer.slices:
                module.bounds_scaling = None


def prior_logits(layout: Layout, prior: OptionPrior) -> th.Tensor:
    """One logit an option, from relative weights for the only choice, or for any choices by path."""
    logits = th.zeros(layout.routing.n_options)
    if prior is None:
        return logits
    if not isinstance(prior, Mapping):
        if 1 not in layout.tree.mask_ends[1:]:
            raise ValueError('option_prior: say which choice the weights are for, as in {"verb": [2, 1, 1]}.')
        prior = {layout.tree.choices[0].path: prior}
    for path, given in prior.items():
        part = layout.tree.find(path, "option_prior")
        if part.node.kind not in ("choice", "bit") or len(part.elements) != 1:
            raise ValueError(f"option_prior: {path!r} is not a single choice. Name a Discrete, or one element.")
        index = part.numbers[0]
        n = layout.tree.choices[index].n
        weights = np.asarray(given, np.float64)
        if weights.shape != (n,) or not (np.isfinite(weights) & (weights > 0)).all():
            raise ValueError(f"option_prior: {path!r} needs {n} positive weights, one an option, not {given!r}.")
        logits[layout.options_of(index)] = th.as_tensor(np.log(weights / weights.mean()))
    return logits
