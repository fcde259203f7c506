"""Soft Actor-Critic for hybrid actions."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import torch as th
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, PyTorchObs, Schedule
from stable_baselines3.common.utils import update_learning_rate

from sb3_hybrid.algorithms.off_policy import POLICY_NAMES, HybridOffPolicyAlgorithm
from sb3_hybrid.algorithms.sac import fast
from sb3_hybrid.algorithms.sac.temperatures import EntropyWeight, Temperatures
from sb3_hybrid.buffers.replay import HybridReplaySamples
from sb3_hybrid.distributions import Parts
from sb3_hybrid.losses import sampled_choice_loss, soft_choice_loss
from sb3_hybrid.policies.actor import squashed_gaussian
from sb3_hybrid.policies.candidates import Candidates, CandidateSource, draw_choices, uniform_log_probs
from sb3_hybrid.policies.off_policy import HybridSACPolicy

AUTO_TARGETS = {"target_entropy_discrete": 0.3, "target_entropy_continuous": -1.0}
# What the fast path stands in for
UPDATE_METHODS = (
    *("_update", "_descend", "_update_targets", "_draw", "_values"),
    *("_critic_loss", "_targets", "_next_values", "_actor_loss"),
)


class _Draw(NamedTuple):
    """Actions that stand for the policy's distribution. Log-probabilities and shares are ``(batch, n_candidates)``."""

    candidates: Candidates
    parameters: th.Tensor
    log_prob: Parts
    shares: th.Tensor  # the weights of an expectation under the policy


class HybridSAC(HybridOffPolicyAlgorithm):
    """
    SAC with categorical choices and squashed Gaussian parameters, each with its own temperature.

    With one choice, few options and ReLU MLPs on the CPU, it trains without autograd, which is the same algorithm and
    faster; :attr:`update_path` says which way this model trains, and why.

    Beside the arguments of :class:`HybridOffPolicyAlgorithm`, it takes:

    :param ent_coef: The default for the next two: a number, a schedule, ``"auto"`` to learn it from 0.1, or such as
        ``"auto_0.5"`` to learn it from another value.
    :param ent_coef_discrete: The entropy weight of the choices.
    :param ent_coef_continuous: The entropy weight of the parameters.
    :param target_entropy_discrete: What a learned weight aims for, as a share of the entropy of choosing evenly among
        the legal options; a number or a schedule. ``"auto"`` is 0.3.
    :param target_entropy_continuous: The same in nats for each active parameter. ``"auto"`` is -1.
    :param entropy_in_target: Count future entropy as reward, as SAC does. Turn it off when the agent decides how long
        an episode lasts: the bonus then pays for dawdling, or for quitting.
    :param max_exact_options: With up to this many combinations of options, expectations sum over all of them.
    :param n_sampled_options: With more, the actor compares this many samples, and the target uses one.
    :param exact_target: If false, the target uses one sample even of few options, which is cheaper and noisier.
    :param force_autograd: Never take the fast path.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = dict.fromkeys(POLICY_NAMES, HybridSACPolicy)
    policy: HybridSACPolicy

    def __init__(
        self,
        policy: str | type[HybridSACPolicy],
        env: GymEnv | str | None,
        *args: Any,
        ent_coef: EntropyWeight = "auto",
        ent_coef_discrete: EntropyWeight | None = None,
        ent_coef_continuous: EntropyWeight | None = None,
        target_entropy_discrete: str | float | Schedule = "auto",
        target_entropy_continuous: str | float | Schedule = "auto",
        entropy_in_target: bool = True,
        max_exact_options: int = 16,
        n_sampled_options: int = 4,
        exact_target: bool = True,
        force_autograd: bool = False,
        **kwargs: Any,
    ):
        if kwargs.pop("target_entropy", "auto") != "auto":
            raise TypeError("HybridSAC has two targets. Set target_entropy_discrete and target_entropy_continuous.")
        self.ent_coef = ent_coef
        self.ent_coef_discrete = ent_coef_discrete
        self.ent_coef_continuous = ent_coef_continuous
        self.target_entropy_discrete = target_entropy_discrete
        self.target_entropy_continuous = target_entropy_continuous
        self.entropy_in_target = entropy_in_target
        self.max_exact_options = max_exact_options
        self.n_sampled_options = n_sampled_options
        self.exact_target = exact_target
        self.force_autograd = force_autograd
        super().__init__(policy, env, *args, **kwargs)

    def _setup_model(self) -> None:
        super()._setup_model()
        self._source = CandidateSource(self.policy.spaces, self.max_exact_options, self.n_sampled_options)
        weights = {"ent_coef_discrete": self.ent_coef_discrete, "ent_coef_continuous": self.ent_coef_continuous}
        settings = {name: self.ent_coef if weight is None else weight for name, weight in weights.items()}
        self.temperatures = Temperatures(settings, self.device)
        if not 0 <= self._target("target_entropy_discrete") < 1:
            raise ValueError("target_entropy_discrete is a share of the greatest entropy. Keep it from 0 to below 1.")
        if self._target("target_entropy_continuous") > 0.68:
            raise ValueError(
                "target_entropy_continuous is more than a parameter in [-1, 1] can have. Use 0.68 or less."
            )

    def _target(self, name: str) -> float:
        target = getattr(self, name)
        if isinstance(target, str) and target != "auto":
            raise ValueError(f'{name} is {target!r}. Give a number, a schedule or "auto".')
        return AUTO_TARGETS[name] if target == "auto" else self._scheduled(target)

    def _update_schedules(self) -> None:
        super()._update_schedules()
        update_learning_rate(self.temperatures.optimizer, self._scheduled(self.lr_schedule))

    @property
    def update_path(self) -> str:
        """``"fast"``, or ``"autograd: "`` and the reason. Decided anew for every call of ``train``."""
        if self.force_autograd:
            return "autograd: force_autograd=True"
        for name in UPDATE_METHODS:
            if getattr(getattr(self, name), "__func__", None) is not getattr(HybridSAC, name):
                return f"autograd: {name} is overridden"
        reason = fast.obstacle(self.policy) if self._source.exact else "the options are sampled"
        return "fast" if reason is None else f"autograd: {reason}"

    def _updater(self) -> Callable[[HybridReplaySamples], None]:
        return fast.FastUpdate(self) if self.update_path == "fast" else self._update

    def _draw(self, obs: PyTorchObs, exact: bool, n_sampled: int) -> _Draw:
        logits, mean, log_std = self.policy.actor_outputs(obs, self.actor)
        layout = self.policy.spaces.tensors(logits.device)
        per_option = layout.log_softmax(layout.apply_mask(logits, self.policy.spaces.mask(obs)))
        if exact:
            candidates = self._source.every(logits.device)
        else:
            candidates = Candidates.of(layout, draw_choices(layout, per_option, n_sampled))
        # The same noise for all candidates, so that less of the difference between them is luck
        noise = th.randn(len(mean), 1, layout.routing.n_columns, device=mean.device)
        parameters, log_density = squashed_gaussian(candidates.columns(mean), candidates.columns(log_std), noise)
        log_prob = Parts(candidates.total(per_option), (log_density * candidates.head_active).sum(2))
        shares = log_prob.discrete.detach().exp() if exact else th.full_like(log_prob[0], 1 / n_sampled)
        return _Draw(candidates, parameters, log_prob, shares)

    def _next_values(self, obs: PyTorchObs) -> th.Tensor:
        exact = self._source.exact and self.exact_target
        candidates, parameters, log_prob, shares = self._draw(obs, exact, n_sampled=1)
        values = self._values(self.critic_target, obs, candidates, parameters)
        if self.entropy_in_target:
            discrete, continuous = self.temperatures.values(self._current_progress_remaining)
            values = values - discrete * log_prob.discrete - continuous * log_prob.continuous
        return (shares * values).sum(1)

    def _actor_loss(self, obs: PyTorchObs) -> th.Tensor:
        discrete, continuous = self.temperatures.values(self._current_progress_remaining)
        candidates, parameters, log_prob, shares = self._draw(obs, self._source.exact, self.n_sampled_options)
        values = self._values(self.critic, obs, candidates, parameters)

        # Unlikely options get their full share of training: one with poor parameters would otherwise stay unlikely
        even = uniform_log_probs(self.policy.spaces.tensors(values.device), self.policy.spaces.mask(obs))
        even_log_prob = candidates.total(even.expand(len(values), -1))
        weights = even_log_prob.exp() if self._source.exact else shares
        parameter_loss = (weights * (continuous * log_prob.continuous - values)).sum(1)

        # The parameters' entropy stays out of the choice, which it would bias by how many parameters an option has
        if self._source.exact:
            choice_loss = soft_choice_loss(log_prob.discrete, values, discrete, legal=weights > 0)
        else:
            choice_loss = sampled_choice_loss(log_prob.discrete, values, discrete)

        with th.no_grad():
            of_choices = [shares * -log_prob.discrete, shares * -even_log_prob]
            of_parameters = [weights * -log_prob.continuous, weights * candidates.head_active.sum(2)]
            self._adapt_temperatures(*th.stack(of_choices + of_parameters).sum(2).mean(1).tolist())
        return (choice_loss + parameter_loss).mean()

    def _adapt_temperatures(self, discrete: float, greatest: float, continuous: float, n_parameters: float) -> None:
        """Given the choices' mean entropy and its greatest value, and the parameters' mean entropy and number."""
        weights = self.temperatures.values(self._current_progress_remaining)
        for part, weight, entropy in zip(Parts._fields, weights, (discrete, continuous), strict=True):
            self._figures[f"ent_coef_{part}"].append(weight)
            self._figures[f"entropy_{part}"].append(entropy)
        self.temperatures.adapt(
            [
                discrete - self._target("target_entropy_discrete") * greatest,
                continuous - self._target("target_entropy_continuous") * n_parameters,
            ]
        )

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return [*super()._get_torch_save_params()[0], "temperatures", "temperatures.optimizer"], []
