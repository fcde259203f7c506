"""The policies of HybridSAC, HybridTD3, HybridDDPG and PDQN. Saved models refer to them by this module's path."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, TypeVar

import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, FlattenExtractor, get_actor_critic_arch
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from torch import nn

from sb3_hybrid.actions.layout.routing import CompactActions
from sb3_hybrid.distributions.followers import FollowerNet, OptionScores, gumbel_noise
from sb3_hybrid.distributions.tensor_layout import MASKED
from sb3_hybrid.policies.actor import HybridActor, inverting_clamp, squashed_gaussian
from sb3_hybrid.policies.base import ConstrainedPolicy, OptionPrior, Outputs, PolicySpaces, prior_logits
from sb3_hybrid.policies.candidates import Candidates, CandidateSource
from sb3_hybrid.policies.critic import Critic, EntityCritic, HybridCritic, ValueHeads
from sb3_hybrid.policies.entity_network import DEFAULT_WIDTHS, NormedActivation
from sb3_hybrid.policies.entity_parts import wire
from sb3_hybrid.policies.extractors import default_extractor

Network = TypeVar("Network", bound=nn.Module)

MAX_PDQN_OPTIONS = 1024
# Noise of this size drowns any score, and is still small beside a mask
DROWNING = 1e4


class ActorCriticPair(ConstrainedPolicy):
    """
    An actor, critics and target networks, for vector, image or Dict observations.

    It takes SB3's arguments for the features extractor and the optimiser, and these:

    :param net_arch: The widths of the hidden layers, or ``{"pi": [...], "qf": [...]}``. By default, two of 256.
    :param activation_fn: Their activation.
    :param n_critics: The number of Q-networks. By default two, or one for HybridDDPG and PDQN.
    :param critic_parameter_gain: Multiplies parameters on their way into the critics. More than 1 helps them learn a
        value that changes sharply over a small part of a range.
    :param layer_norm: Put a layer norm before each activation.
    :param reward_head: Give a critic two outputs, this step's reward and the future, so that the noise of one does not
        blur the other.
    :param log_scale_costs: Let a critic's negative values grow exponentially with its outputs, so that it stays precise
        in good states when bad ones cost a thousand times as much. It still learns the mean return.
    :param share_features_extractor: Give the actor the critics' features. Only the critics' loss trains them.
    :param option_prior: Relative weights of a choice's options at the start and in random actions: a list if the space
        has one choice, or lists by path. Uniform by default.
    """

    actor: HybridActor
    critic: Critic
    critic_target: Critic
    #: Whether the actor scores the options.
    scores_options: ClassVar[bool] = True
    default_n_critics: ClassVar[int] = 2
    takes: ClassVar[tuple[str, ...]] = ()

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        *,
        net_arch: list[int] | dict[str, list[int]] | None = None,
        activation_fn: type[nn.Module] = nn.ReLU,
        n_critics: int | None = None,
        critic_parameter_gain: float = 1.0,
        layer_norm: bool = False,
        reward_head: bool = False,
        log_scale_costs: bool = False,
        share_features_extractor: bool = False,
        option_prior: OptionPrior = None,
        normalize_observations: bool = False,
        use_sde: bool = False,
        features_extractor_class: type[BaseFeaturesExtractor] | None = None,
        **kwargs: Any,
    ):
        self.spaces = PolicySpaces(
            observation_space, action_space, type(self).__name__.removesuffix("Policy"), use_sde, self.takes
        )
        n_critics = self.default_n_critics if n_critics is None else n_critics
        if n_critics < 1:
            raise ValueError(f"n_critics is {n_critics}. Use 1, or 2 for twin critics.")
        extractor = default_extractor(observation_space, kwargs.get("normalize_images", True))
        self._cnn_is_new = features_extractor_class is None and extractor is not FlattenExtractor
        self._cnn_is_new &= default_extractor(observation_space) is FlattenExtractor
        super().__init__(observation_space, action_space, features_extractor_class or extractor, **kwargs)
        default_arch = DEFAULT_WIDTHS if self.spaces.layout.entities else [256, 256]
        self.net_arch = default_arch if net_arch is None else net_arch
        self.activation_fn = activation_fn
        self.n_critics = n_critics
        self.critic_parameter_gain = critic_parameter_gain
        self.layer_norm, self.reward_head, self.log_scale_costs = layer_norm, reward_head, log_scale_costs
        self.share_features_extractor = share_features_extractor
        self.option_prior = option_prior
        #: What random options are drawn by.
        self.random_logits = prior_logits(self.spaces.layout, option_prior)
        self._build(lr_schedule)
        if normalize_observations:
            self._add_normalizer()

    def _build(self, lr_schedule: Schedule) -> None:
        actor_arch, critic_arch = get_actor_critic_arch(self.net_arch)
        shared, extractor = self.share_features_extractor, self.make_features_extractor()
        layout, constraints, space = self.spaces.layout, self.spaces.constraints, self.observation_space
        activation_fn: Any = self.activation_fn
        if layout.entities and self.layer_norm:
            activation_fn = partial(NormedActivation, self.activation_fn)
        self.actor = HybridActor(
            extractor if shared else self.make_features_extractor(),
            self._actor_starts(th.zeros(layout.routing.n_heads)),
            actor_arch,
            activation_fn,
            FollowerNet(layout) if layout.has_followers and self.scores_options else None,
            wire(extractor, constraints, space) if layout.entities else None,
            self.layer_norm,
        )
        make_critic: Any = (
            partial(EntityCritic, extractor, constraints, space)
            if layout.entities
            else partial(HybridCritic, extractor, layout.routing, layer_norm=self.layer_norm)
        )
        heads = ValueHeads(self.reward_head, self.log_scale_costs)
        self.critic = make_critic(critic_arch, activation_fn, self.n_critics, self.critic_parameter_gain, heads)
        self._build_targets()
        of_critic = set(self.critic.parameters())
        of_actor = [weight for weight in self.actor.parameters() if weight not in of_critic]
        self.actor.optimizer = self._make_optimizer(of_actor, lr_schedule)
        self.critic.optimizer = self._make_optimizer(self.critic.parameters(), lr_schedule)

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        """Load weights. A model that was saved with a float image flattened, and no CNN, keeps that network."""
        if self._cnn_is_new and not any("features_extractor" in key for key in state_dict):
            networks, device, rate = dict(self.named_children()), self.device, self.actor.optimizer.defaults["lr"]
            self.features_extractor_class, self.features_extractor_kwargs = FlattenExtractor, {}
            self._cnn_is_new = False
            self._build(lambda _: rate)
            for name, network in networks.items():  # the algorithm holds these objects
                network.__dict__ = self.get_submodule(name).to(device).__dict__
                setattr(self, name, network)
        return super().load_state_dict(state_dict, strict, assign)

    @abstractmethod
    def _actor_starts(self, zero_per_head: th.Tensor) -> list[th.Tensor]:
        """The actor's groups of outputs, as their starting values."""

    def _build_targets(self) -> None:
        self.critic_target = _frozen_copy(self.critic)

    def targets(self) -> list[tuple[nn.Module, nn.Module]]:
        """Each target network, with the network that it follows."""
        return [(self.critic_target, self.critic)]

    def _make_optimizer(self, weights: Iterable[nn.Parameter], lr_schedule: Schedule) -> th.optim.Optimizer:
        options = {"lr": lr_schedule(1), **self.optimizer_kwargs}
        if self.optimizer_class in (th.optim.Adam, th.optim.AdamW) and "foreach" not in options:
            options.setdefault("fused", True)  # several times faster on small networks
        return self.optimizer_class(weights, **options)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        names = (
            "net_arch activation_fn n_critics critic_parameter_gain share_features_extractor option_prior "
            "features_extractor_class features_extractor_kwargs optimizer_class optimizer_kwargs "
            "layer_norm reward_head log_scale_costs"
        )
        own = {name: getattr(self, name) for name in names.split()}
        return super()._get_constructor_parameters() | own | {"lr_schedule": self._dummy_schedule}

    def set_training_mode(self, mode: bool) -> None:
        """Target networks always stay in evaluation mode."""
        for network in self.actor, self.critic:
            if network.training != mode:  # SB3 asks on every step, and this takes longer than one
                network.train(mode)
        self.training = mode

    def actor_outputs(self, obs: PyTorchObs, actor: HybridActor) -> tuple[th.Tensor, ...]:
        """Run the actor, or its target."""
        features = self.extract_features(obs, actor.features_extractor)
        return actor(features.detach() if self.share_features_extractor else features)

    def scores_and_outputs(self, obs: PyTorchObs, actor: HybridActor) -> tuple[Any, ...]:
        """Like :meth:`actor_outputs`, with the first group as :class:`OptionScores`."""
        logits, *outputs = self.actor_outputs(obs, actor)
        context = None if actor.followers is None else outputs.pop()
        return self.spaces.option_scores(obs, logits, context, actor.followers), *outputs

    def critic_features(self, obs: PyTorchObs, critic: Critic) -> th.Tensor:
        """The features that the critic, or its target, takes."""
        return self.extract_features(obs, critic.features_extractor)

    def propose(self, obs: PyTorchObs, deterministic: bool) -> tuple[OptionScores, th.Tensor]:
        """A score for each option, of which the best legal ones are played, and a parameter for each head."""
        scores, per_head, _ = self.outputs(obs)
        return scores, inverting_clamp(per_head)

    def value(self, obs: PyTorchObs, *memory: Any) -> th.Tensor:
        scores, per_head = self.propose(obs, deterministic=True)
        taken = Candidates.of(scores.layout, scores.pick()[:, None])
        return self.critic(self.critic_features(obs, self.critic), taken, taken.columns(per_head)).mean(0).flatten()

    def act(
        self, obs: PyTorchObs, deterministic: bool, random_share: float = 0.0, noise: float = 0.0
    ) -> CompactActions:
        """
        Choose legal options, and their parameters.

        :param random_share: The chance that a choice takes an option from the prior instead.
        :param noise: The standard deviation of Gaussian noise on the parameters.
        """
        scores, per_head = self.propose(obs, deterministic)
        shift = gumbel_noise(scores.scores) if self.samples_choices and not deterministic else None
        if random_share:
            at_random = th.rand(len(per_head), scores.layout.n_choices, device=per_head.device) < random_share
            from_prior = DROWNING * (self.random_logits.to(per_head.device) + gumbel_noise(scores.scores))
            scores = replace(
                scores, scores=scores.scores + at_random[:, scores.layout.routing.option_choice] * from_prior
            )
        if noise:
            per_head = per_head.add(th.randn_like(per_head), alpha=noise).clamp(-1, 1)
        choices = scores.pick(shift)
        self.spaces.check_playable(obs, choices)
        head, active = scores.layout.routing.heads(choices)
        return CompactActions(choices, per_head.gather(1, head) * active)

    def random_actions(self, obs: PyTorchObs) -> CompactActions:
        """Legal options from the prior, and parameters from their whole ranges."""
        choices, parameters = self.act(obs, False, random_share=1.0)
        active = self.spaces.tensors(choices.device).routing.heads(choices)[1]
        return CompactActions(choices, parameters.uniform_(-1, 1) * active)

    def forward(self, obs: PyTorchObs, deterministic: bool = False) -> th.Tensor:
        return self._predict(obs, deterministic)

    def _predict(self, observation: PyTorchObs, deterministic: bool = False) -> th.Tensor:
        actions = self.act(observation, deterministic)
        return self.spaces.tensors(actions.choices.device).expand(actions)


class HybridSACPolicy(ActorCriticPair):
    """
    Categorical choices, and a squashed Gaussian for each parameter under each option that it serves.

    :param log_std_init: The starting log standard deviation, before squashing.
    """

    samples_choices = True
    takes = ("entities", "sets", "all_different")

    def __init__(self, *args: Any, log_std_init: float = -0.5, **kwargs: Any):
        self.log_std_init = log_std_init
        super().__init__(*args, **kwargs)

    def _actor_starts(self, zero_per_head: th.Tensor) -> list[th.Tensor]:
        return [self.random_logits, zero_per_head, zero_per_head + self.log_std_init]

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | {"log_std_init": self.log_std_init}

    def outputs(self, obs: PyTorchObs, *memory: Any) -> Outputs:
        logits, mean, log_std = self.scores_and_outputs(obs, self.actor)
        return Outputs(logits, mean.tanh(), log_std)

    def propose(self, obs: PyTorchObs, deterministic: bool) -> tuple[OptionScores, th.Tensor]:
        logits, mean, log_std = self.scores_and_outputs(obs, self.actor)
        return logits, mean.tanh() if deterministic else squashed_gaussian(mean, log_std, th.randn_like(mean))[0]


class DeterministicPolicy(ActorCriticPair):
    """A policy with one action for each observation, and a target for its actor."""

    actor_target: HybridActor

    def _build_targets(self) -> None:
        super()._build_targets()
        self.actor_target = _frozen_copy(self.actor)

    def targets(self) -> list[tuple[nn.Module, nn.Module]]:
        return [*super().targets(), (self.actor_target, self.actor)]


class HybridTD3Policy(DeterministicPolicy):
    """An actor that scores the options, and gives a parameter for each head."""

    def _actor_starts(self, zero_per_head: th.Tensor) -> list[th.Tensor]:
        return [self.random_logits, zero_per_head]

    def outputs(self, obs: PyTorchObs, *memory: Any) -> Outputs:
        return Outputs(*self.scores_and_outputs(obs, self.actor))


class HybridDDPGPolicy(HybridTD3Policy):
    """:class:`HybridTD3Policy` with one critic by default."""

    default_n_critics = 1


class PDQNPolicy(DeterministicPolicy):
    """An actor that gives every option its parameters, and a critic, one by default, that picks the best."""

    scores_options = False
    default_n_critics = 1

    def _build(self, lr_schedule: Schedule) -> None:
        super()._build(lr_schedule)
        self.source = CandidateSource(self.spaces, MAX_PDQN_OPTIONS)
        if not self.source.exact:
            raise ValueError(
                f"PDQN values every combination of options, and this action space has more than {MAX_PDQN_OPTIONS}. "
                "Use HybridSAC, which samples them."
            )

    def _actor_starts(self, zero_per_head: th.Tensor) -> list[th.Tensor]:
        return [zero_per_head]

    def rule_out(self, values: th.Tensor, obs: PyTorchObs) -> th.Tensor:
        """Put the ``(batch, n_candidates)`` values of masked candidates below all others."""
        if self.spaces.masks is None:
            return values
        return values.masked_fill(self.source.even_weights(obs, values.device) == 0, MASKED)

    def outputs(self, obs: PyTorchObs, *memory: Any) -> Outputs:
        (per_head,) = self.actor_outputs(obs, self.actor)
        candidates = self.source.every(per_head.device)
        with th.no_grad():
            parameters = candidates.columns(per_head.clamp(-1, 1))
            values = self.critic(self.critic_features(obs, self.critic), candidates, parameters)
        best = self.rule_out(values.mean(0), obs).argmax(1)
        zeros = per_head.new_zeros(per_head.shape[0], self.spaces.layout.routing.n_options)
        return Outputs(self.spaces.option_scores(obs, zeros.scatter(1, candidates.option[0][best], 1.0)), per_head)


def _frozen_copy(network: Network) -> Network:
    return deepcopy(network).requires_grad_(False).eval()
