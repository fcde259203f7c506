"""``"HybridPolicy"`` for stock SAC, TD3, DDPG, TQC and CrossQ. Saved models refer to this module's path."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

import torch as th
from gymnasium import spaces
from sb3_contrib.crossq.policies import CrossQCritic, CrossQPolicy
from sb3_contrib.tqc.policies import Critic as QuantileCritic
from sb3_contrib.tqc.policies import TQCPolicy
from stable_baselines3.common.policies import BaseModel, ContinuousCritic
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, FlattenExtractor
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from stable_baselines3.common.utils import ConstantSchedule
from stable_baselines3.sac.policies import SACPolicy
from stable_baselines3.td3.policies import TD3Policy
from torch import nn

from sb3_hybrid.actions.layout.routing import CompactActions
from sb3_hybrid.distributions.followers import OptionScores
from sb3_hybrid.distributions.losses import ranking_loss
from sb3_hybrid.policies.base import ConstrainedPolicy, Outputs, PolicySpaces
from sb3_hybrid.policies.candidates import CandidateSource
from sb3_hybrid.policies.extractors import default_extractor


class _ChoiceCritic(BaseModel):
    """
    Mixin for a stock critic: it sees which options win and their parameters, and nothing else of a flat action.

    Its value is then flat in the options' scores, and gives the actor nothing to climb. So when an action carries a
    gradient, the critic also values rival options, and adds a term that is 0 but has the gradient that is missing.
    """

    q_networks: Any
    share_features_extractor: bool

    def __init__(self, *, policy_spaces: PolicySpaces, **kwargs: Any):
        super().__init__(**kwargs)
        self._spaces = policy_spaces
        self._source = CandidateSource(policy_spaces)

    def _values(self, obs: PyTorchObs, actions: th.Tensor, networks: Sequence[nn.Module]) -> list[th.Tensor]:
        features = self.extract_features(obs, self.features_extractor)  # type: ignore[arg-type]
        if self.share_features_extractor or actions.requires_grad:
            features = features.detach()
        choices = self._spaces.tensors(actions.device).choices(actions)
        inputs = th.cat([features, self._visible(actions, choices)], 1)
        values = [network(inputs) for network in networks]
        if not (actions.requires_grad and th.is_grad_enabled()):
            return values
        gain = self._gain_from_rivals(features, actions, choices, networks[0])[:, None]
        return [value + (gain - gain.detach()) for value in values]

    def _visible(self, actions: th.Tensor, choices: th.Tensor) -> th.Tensor:
        """The flat actions with these choices, and with constants for all that is inactive."""
        layout = self._spaces.tensors(actions.device)
        choices = choices * layout.routing.active_choices(choices)
        head, active = layout.routing.heads(choices)
        parameters = layout.routing.column_values(actions, head, active)
        return layout.expand(CompactActions(choices, parameters), layout.routing.parameter_slots(head, active))

    def _gain_from_rivals(
        self, features: th.Tensor, actions: th.Tensor, choices: th.Tensor, network: nn.Module
    ) -> th.Tensor:
        """Rises when the best option's score does, and when the parameters of the options not taken improve."""
        layout = self._spaces.tensors(actions.device)
        routing = layout.routing
        candidates, weights = self._source.rivals(choices, None)
        batch_size, n = weights.shape
        # A parameter has one slot for all the options that it serves, and must follow the one that was taken
        in_use = th.zeros(batch_size, routing.n_slots + 1, dtype=th.bool, device=actions.device)
        in_use = in_use.scatter(1, routing.parameter_slots(*routing.heads(choices)), True)[:, :-1]
        spare = th.where(in_use, actions.detach(), actions).repeat_interleave(n, 0)
        rivals = self._visible(spare, candidates.choices.expand(batch_size, -1, -1).flatten(0, 1))
        values = network(th.cat([features.repeat_interleave(n, 0), rivals], 1)).mean(1).view(batch_size, n)
        scores = candidates.total(layout.option_scores(actions))
        return (weights * values).sum(1) - ranking_loss(scores, values, weights)

    def forward(self, obs: PyTorchObs, actions: th.Tensor) -> Any:
        return tuple(self._values(obs, actions, self.q_networks))


class _ContinuousCritic(_ChoiceCritic, ContinuousCritic):
    def q1_forward(self, obs: PyTorchObs, actions: th.Tensor) -> th.Tensor:
        return self._values(obs, actions, self.q_networks[:1])[0]


class _QuantileCritic(_ChoiceCritic, QuantileCritic):
    def forward(self, obs: PyTorchObs, actions: th.Tensor) -> th.Tensor:
        return th.stack(super().forward(obs, actions), 1)


class _CrossQCritic(_ChoiceCritic, CrossQCritic):
    pass


class _StockPolicy(ConstrainedPolicy):
    """Mixin for a stock policy: its own actor, which scores each option, with the critic above."""

    critic_class: ClassVar[type[_ChoiceCritic]]
    critic_kwargs: dict[str, Any]
    critic: Any

    def __init__(
        self, observation_space: spaces.Space, action_space: spaces.Space, lr_schedule: Schedule, **kwargs: Any
    ):
        self.spaces = PolicySpaces(observation_space, action_space, "HybridPolicy")
        if self.spaces.masks is not None:
            raise ValueError(
                "This env has action masks, which stock off-policy algorithms ignore in warm-up, noise and targets. "
                "Use HybridSAC, HybridTD3, HybridDDPG or PDQN."
            )
        if self.spaces.layout.has_followers:
            raise ValueError(
                "This env has drawn_after, and stock off-policy algorithms choose all parts of an action at once. "
                "Use HybridSAC, HybridTD3, HybridDDPG or PDQN."
            )
        extractor = default_extractor(observation_space, kwargs.get("normalize_images", True))
        self._without_cnn = None
        if default_extractor(observation_space) is FlattenExtractor and extractor is not FlattenExtractor:
            flat = kwargs | {"features_extractor_class": FlattenExtractor}
            self._without_cnn = partial(
                type(self), observation_space, action_space, ConstantSchedule(lr_schedule(1)), **flat
            )
        kwargs.setdefault("features_extractor_class", extractor)
        super().__init__(observation_space, action_space, lr_schedule, **kwargs)

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        """Load weights. A model that was saved with a float image flattened, and no CNN, keeps that network."""
        if self._without_cnn is not None and not any("features_extractor" in key for key in state_dict):
            rebuilt = self._without_cnn().to(self.device)
            for name, network in self.named_children():  # the algorithm holds these objects
                network.__dict__ = rebuilt.get_submodule(name).__dict__
            self.__dict__ = rebuilt.__dict__ | {"_modules": self._modules}
        return super().load_state_dict(state_dict, strict, assign)

    def outputs(self, obs: PyTorchObs, *memory: Any) -> Outputs:
        flat = self._predict(obs, deterministic=True)
        layout = self.spaces.tensors(flat.device)
        per_head = nn.functional.pad(flat, (0, 1))[:, layout.routing.head_slot]
        return Outputs(OptionScores(layout, layout.option_scores(flat)), per_head)

    def value(self, obs: PyTorchObs, *memory: Any) -> th.Tensor:
        values = self.critic(obs, self._predict(obs, deterministic=True))
        return (values.flatten(1) if th.is_tensor(values) else th.cat(values, 1)).mean(1)

    def make_critic(self, features_extractor: BaseFeaturesExtractor | None = None) -> Any:
        arguments = self._update_features_extractor(self.critic_kwargs, features_extractor)
        return self.critic_class(policy_spaces=self.spaces, **arguments).to(self.device)


class StockSACPolicy(_StockPolicy, SACPolicy):
    """``"HybridPolicy"`` on SAC. It takes the arguments of SAC's ``MlpPolicy``."""

    critic_class = _ContinuousCritic


class StockTD3Policy(_StockPolicy, TD3Policy):
    """``"HybridPolicy"`` on TD3 and DDPG. It takes the arguments of TD3's ``MlpPolicy``."""

    critic_class = _ContinuousCritic


class StockTQCPolicy(_StockPolicy, TQCPolicy):
    """``"HybridPolicy"`` on TQC. It takes the arguments of TQC's ``MlpPolicy``."""

    critic_class = _QuantileCritic


class StockCrossQPolicy(_StockPolicy, CrossQPolicy):
    """``"HybridPolicy"`` on CrossQ. It takes the arguments of CrossQ's ``MlpPolicy``."""

    critic_class = _CrossQCritic

    def _build(self, lr_schedule: Schedule) -> None:
        if self.spaces.constraints.moving_bounds:
            raise ValueError(
                "This env has action_bounds(), which travel in a Dict observation, and CrossQ cannot train on one. "
                "Use SAC, TQC or HybridSAC."
            )
        super()._build(lr_schedule)
