"""The actor-critic policy for PPO, A2C, TRPO and HybridPPO."""

from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from torch import nn

from sb3_hybrid.actions.layout.routing import CompactActions
from sb3_hybrid.distributions.followers import OptionScores
from sb3_hybrid.distributions.hybrid import HybridDistribution, Parts
from sb3_hybrid.policies.base import ConstrainedPolicy, OptionPrior, Outputs, PolicySpaces, prior_logits
from sb3_hybrid.policies.entity_parts import rewarded_rows, wire
from sb3_hybrid.policies.extractors import default_extractor
from sb3_hybrid.policies.networks import EntityNetworks, MlpNetwork, Network, NetworkSpec
from sb3_hybrid.policies.normalizer import ValueHead
from sb3_hybrid.policies.teams import each_agent_apart
from sb3_hybrid.policies.wiring import head_places, shared_numbers

# Means are squashed to a little beyond ±1: they reach both ends, but cannot run so far that no sample comes back
MEAN_LIMIT = 1.25
# How far a state may move a log standard deviation
SHIFT_LIMIT = 1.5


def _squash(outputs: th.Tensor, limit: float) -> th.Tensor:
    return limit * th.tanh(outputs / limit)


class HybridHeadPolicy(ActorCriticPolicy, ConstrainedPolicy):  # type: ignore[misc]
    """The hybrid output layer, shared by :class:`HybridPolicy`, which explains the arguments, and the recurrent one."""

    samples_choices = True
    takes: ClassVar[tuple[str, ...]] = ("sets", "all_different")
    follower_net: Any

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        *,
        network_class: type[Network] | None = None,
        log_std_init: float = -1.0,
        state_dependent_std: bool = False,
        start_near_zero: float = 0.0,
        share_weights: bool = True,
        option_prior: OptionPrior = None,
        normalize_observations: bool = False,
        **kwargs: Any,
    ):
        self.state_dependent_std, self.share_weights = bool(state_dependent_std), bool(share_weights)
        self.start_near_zero, self.option_prior = float(start_near_zero), option_prior
        if not 0 <= self.start_near_zero <= 1:
            raise ValueError(f"start_near_zero is {self.start_near_zero}. Give a number from 0 to 1.")
        acted_in, use_sde = action_space if share_weights else each_agent_apart(action_space), kwargs.get("use_sde")
        self.spaces = PolicySpaces(observation_space, acted_in, type(self).__name__, bool(use_sde), self.takes)
        self._usual_network = EntityNetworks if self.spaces.layout.entities else MlpNetwork
        self.network_class: Any = network_class or self._usual_network
        if not (isinstance(self.network_class, type) and issubclass(self.network_class, Network)):
            raise TypeError(f"network_class is {self.network_class!r}. Subclass sb3_hybrid.policies.networks.Network.")
        if kwargs.get("net_arch") is None:
            kwargs["net_arch"] = self.network_class.default_arch
        if kwargs.get("features_extractor_class") is None:
            kwargs["features_extractor_class"] = default_extractor(
                observation_space, kwargs.get("normalize_images", True)
            )
        super().__init__(observation_space, action_space, lr_schedule, log_std_init=log_std_init, **kwargs)
        if normalize_observations:
            self._add_normalizer()

    def _output_starts(self) -> list[th.Tensor]:
        """The outputs are each option's logit, each head's mean and shift of log std, and the followers' context."""
        layout = self.spaces.layout
        zeros = th.tensor(layout.zero_slots[layout.routing.head_slot])
        means = MEAN_LIMIT * th.atanh(self.start_near_zero / MEAN_LIMIT * zeros)
        return [prior_logits(layout, self.option_prior), means] + [th.zeros_like(means)] * self.state_dependent_std

    def _build_mlp_extractor(self) -> None:
        arch: Any = self.net_arch if isinstance(self.net_arch, dict) else dict.fromkeys(("pi", "vf"), self.net_arch)
        wiring = partial(wire, self.pi_features_extractor, self.spaces.constraints, self.observation_space)
        size = getattr(self, "lstm_output_dim", self.features_dim)
        self.mlp_extractor = self.network_class(
            NetworkSpec(size, arch, self.activation_fn, self._output_starts(), wiring)
        )

    def _build(self, lr_schedule: Schedule) -> None:
        layout, n_heads = self.spaces.layout, self.spaces.layout.routing.n_heads
        self.follower_net = self.network_class.follower_class(layout) if layout.has_followers else None
        n_context = 0 if self.follower_net is None else self.follower_net.n_outputs
        self._output_sizes = [layout.routing.n_options, n_heads, n_heads * self.state_dependent_std, n_context]
        self._build_mlp_extractor()
        layers = self.network_class.output_layers(self.mlp_extractor, sum(self._output_sizes))
        self.action_net, self.value_net, self._actor_layers, self._critic_layers = layers
        if sum(streams.size for streams in self._critic_layers.values()) <= len(rewarded_rows(layout)):
            raise ValueError(f"{self.network_class.__name__} has no value for each row's reward. Use EntityNetworks.")
        #: Which of ``log_std`` each head has.
        self.head_stds = shared_numbers(layout, head_places(layout)) if layout.entities else np.arange(n_heads)
        self.log_std = nn.Parameter(th.full((int(self.head_stds.max()) + 1,), float(self.log_std_init)))
        if not self.network_class.initializes_itself:
            self._initialize()
        self.optimizer = self.optimizer_class(self.parameters(), lr=lr_schedule(1), **self.optimizer_kwargs)  # type: ignore[call-arg]

    def _initialize(self) -> None:
        """With SB3's gains, and in its order."""
        hidden, starts = np.sqrt(2), th.cat(self._output_starts())
        gains: dict[nn.Module, float] = {self.features_extractor: hidden} if self.share_features_extractor else {}
        gains |= {self.mlp_extractor: hidden, self.action_net: 0.01, self.value_net: 1}
        gains |= {self.pi_features_extractor: hidden, self.vf_features_extractor: hidden}
        for module, gain in gains.items() if self.ortho_init else ():
            module.apply(partial(self.init_weights, gain=gain))
        self.get_parameter("action_net.bias").data[: len(starts)] += starts

    @th.no_grad()
    def start_at(self, means: Any) -> None:
        """Have an untrained actor's means, one for each head, start at these flat values. Rows take their average."""
        first, wanted = self._output_sizes[0], MEAN_LIMIT * np.arctanh(np.clip(means, -1, 1) / MEAN_LIMIT)
        for path, outputs in self._actor_layers.items():
            is_mean, bias = (first <= outputs) & (outputs < first + len(wanted)), self.get_parameter(f"{path}.bias")
            totals, units = (wanted[(outputs - first) * is_mean] * is_mean).sum(0), is_mean.any(0)
            bias[units] = th.as_tensor(totals[units] / is_mean.sum(0)[units]).to(bias)

    def value_heads(self) -> list[tuple[Any, np.ndarray]]:
        """The critic's last layers, each with the reward streams that it values. Without own rewards there is one."""
        return [(self.get_submodule(path), streams.ravel()) for path, streams in self._critic_layers.items()]

    def _add_normalizer(self) -> None:
        super()._add_normalizer()
        for path in self._critic_layers:
            if isinstance(layer := self.get_submodule(path), nn.Linear):
                owner, _, name = path.rpartition(".")
                setattr(self.get_submodule(owner), name, ValueHead(layer))

    def set_training_mode(self, mode: bool) -> None:
        # NaN logits would take the first option for ever, and no step could tell. Clipping the gradient's norm spreads
        # a NaN to every weight, so one look after each update is enough.
        if self.training and not mode and self.log_std.isnan().any():
            raise ValueError(
                "Training has made the policy's weights NaN. Lower the learning rate, or scale the observations and "
                "rewards. VecCheckNan finds a NaN that comes from a wrapper outside HybridActionWrapper."
            )
        super().set_training_mode(mode)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        names = "option_prior share_features_extractor state_dependent_std share_weights start_near_zero"
        own = {name: getattr(self, name) for name in names.split()}
        if self.network_class is not self._usual_network:
            own["network_class"] = self.network_class
        return super()._get_constructor_parameters() | own

    def _get_action_dist_from_latent(self, latent_pi: th.Tensor) -> HybridDistribution:  # type: ignore[override]
        layout = self.spaces.tensors(latent_pi.device)
        logits, mean, shift, context = self.action_net(latent_pi).split(self._output_sizes, 1)
        scores = OptionScores(layout, logits, context=context, net=self.follower_net)
        log_std = self.log_std[th.as_tensor(self.head_stds)] if self.spaces.layout.entities else self.log_std
        log_std = log_std + _squash(shift, SHIFT_LIMIT) if self.state_dependent_std else log_std
        return HybridDistribution(layout, scores, _squash(mean, MEAN_LIMIT), log_std)

    def _masked(self, distribution: Any, obs: PyTorchObs) -> HybridDistribution:
        if not self.spaces.constraints.spaces:
            return distribution
        return distribution.masked(self.spaces.mask(obs), self.spaces.tables(obs), self.spaces.totals(obs))

    def _features(self, obs: PyTorchObs) -> tuple[th.Tensor, th.Tensor]:
        features = self.extract_features(obs)
        return features if isinstance(features, tuple) else (features, features)

    def _heads(self, obs: PyTorchObs, for_pi: th.Tensor, for_vf: th.Tensor) -> tuple[HybridDistribution, th.Tensor]:
        """The masked distribution and the values, from the inputs of the two MLPs."""
        if for_pi is for_vf:
            latent_pi, latent_vf = self.mlp_extractor(for_pi)
        else:
            latent_pi, latent_vf = self.mlp_extractor.forward_actor(for_pi), self.mlp_extractor.forward_critic(for_vf)
        return self._masked(self._get_action_dist_from_latent(latent_pi), obs), self.value_net(latent_vf)

    def _act(
        self, obs: PyTorchObs, distribution: HybridDistribution, deterministic: bool
    ) -> tuple[th.Tensor, th.Tensor]:
        """Flat actions and their log-probabilities."""
        selection = distribution.draw(deterministic)
        self.spaces.check_playable(obs, selection.actions.choices)
        return distribution.flatten(selection), distribution.log_prob(selection)

    @staticmethod
    def _score(distribution: HybridDistribution, actions: th.Tensor | CompactActions) -> tuple[Parts, Parts]:
        """Log-probability and entropy of the parts that are active in ``actions``."""
        selection = distribution.select(actions)
        return distribution.log_prob_parts(selection), distribution.entropy_parts(selection)


class HybridPolicy(HybridHeadPolicy):
    """
    Actor-critic policy for a :class:`HybridActionSpace`, with vector, image or Dict observations.

    Each choice is categorical. Each parameter is Gaussian, with a mean and a standard deviation for every option that
    it serves. Arguments that are not described here are those of SB3's ``ActorCriticPolicy``. With entities,
    ``net_arch`` gives the widths of each row's layers, which are three of 32 by default.

    :param network_class: A :class:`~sb3_hybrid.policies.networks.Network`. By default two MLPs, or entity networks.
    :param log_std_init: Starting log standard deviation, on the flat scale where a range is [-1, 1].
    :param state_dependent_std: Let the observation widen or narrow each parameter's noise.
    :param start_near_zero: How far to start each parameter from the middle of its range toward 0, as a share.
    :param option_prior: Relative starting weights of a choice's options: a list if the space has one choice, or lists
        by path. Uniform by default.
    :param share_weights: In a PettingZoo game, whether agents with equal spaces share their weights.
    :param features_extractor_class: By default, the one that suits the observation space.
    :param normalize_observations: Keep running statistics of observations. An algorithm's ``normalize=True`` sets it.
    :param use_sde: gSDE is refused, so ``full_std``, ``use_expln`` and ``squash_output`` have no use either.
    """

    takes = ("sets", "all_different", "entities", "teams")

    def forward(self, obs: PyTorchObs, deterministic: bool = False) -> tuple[th.Tensor, th.Tensor, th.Tensor]:
        distribution, values = self._heads(obs, *self._features(obs))
        actions, log_prob = self._act(obs, distribution, deterministic)
        return actions, values, log_prob

    def get_distribution(self, obs: PyTorchObs) -> HybridDistribution:  # type: ignore[override]
        return self._masked(super().get_distribution(obs), obs)

    def outputs(self, obs: PyTorchObs, *memory: Any) -> Outputs:
        distribution = self.get_distribution(obs)
        return Outputs(distribution.scores, distribution.mean, distribution.log_std)

    def value(self, obs: PyTorchObs, *memory: Any) -> th.Tensor:
        return self.predict_values(obs).flatten()

    def stream_values(self, obs: PyTorchObs) -> th.Tensor:
        """The value of each stream of reward, ``(batch, n_streams)``. They add up to :meth:`value`."""
        if len(self._critic_layers) == 1:
            return self.predict_values(obs)
        return self.mlp_extractor.forward_critic(self._features(obs)[1])

    def evaluate_actions(self, obs: PyTorchObs, actions: th.Tensor) -> tuple[th.Tensor, th.Tensor, th.Tensor]:
        distribution, values = self._heads(obs, *self._features(obs))
        log_prob, entropy = self._score(distribution, actions)
        return values, log_prob.joint, entropy.joint

    def evaluate_parts(self, obs: PyTorchObs, actions: CompactActions) -> tuple[th.Tensor, Parts, Parts]:
        """Like ``evaluate_actions``, with log-probability and entropy split between choices and parameters."""
        distribution, values = self._heads(obs, *self._features(obs))
        log_prob, entropy = self._score(distribution, actions)
        if getattr(self.evaluate_actions, "__func__", None) is HybridPolicy.evaluate_actions:
            return values, log_prob, entropy
        # An overridden evaluate_actions is still called, as under stock PPO
        values, joint_log_prob, joint_entropy = self.evaluate_actions(obs, distribution.layout.expand(actions))
        return (
            values,
            Parts(log_prob.discrete, joint_log_prob - log_prob.discrete),
            Parts(entropy.discrete, joint_entropy - entropy.discrete),
        )

    def _predict(self, observation: PyTorchObs, deterministic: bool = False) -> th.Tensor:
        distribution = self.get_distribution(observation)
        selection = distribution.draw(deterministic)
        self.spaces.check_playable(observation, selection.actions.choices)
        return distribution.flatten(selection)
