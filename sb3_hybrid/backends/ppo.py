"""What PPO asks of its networks, by autograd. This is the reference that the engine must match."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch as th
from stable_baselines3.common.utils import obs_as_tensor

from sb3_hybrid.actions.layout.routing import CompactActions
from sb3_hybrid.actions.wrappers.adapters import take_row
from sb3_hybrid.backends.credit import Credit
from sb3_hybrid.buffers.rollout import HybridRolloutBuffer, HybridRolloutSamples
from sb3_hybrid.distributions import losses
from sb3_hybrid.distributions.followers import gumbel_noise
from sb3_hybrid.distributions.hybrid import Parts
from sb3_hybrid.policies.on_policy import HybridPolicy

CHUNK = 256


@dataclass(frozen=True)
class Settings:
    """The hyperparameters of one call to ``train``, with schedules evaluated."""

    clip_range: float
    clip_range_vf: float | None
    ent_coef_discrete: float
    ent_coef_continuous: float
    vf_coef: float
    max_grad_norm: float
    normalize_advantage: bool
    bounds_coef: float
    kl_coef: float | None
    batch_size: int


class Report(NamedTuple):
    """The means over one minibatch."""

    policy_gradient_loss: float
    value_loss: float
    entropy_discrete: float
    entropy_continuous: float
    approx_kl_discrete: float
    approx_kl_continuous: float
    approx_kl: float
    clip_fraction_discrete: float
    clip_fraction_continuous: float
    clip_fraction: float


class Sample(NamedTuple):
    """An action for each env. A backend may write the next one into the same arrays."""

    flat: np.ndarray
    clipped: np.ndarray
    compact: CompactActions
    #: Of the choices and of the parameters, ``(2, n_envs)``.
    log_probs: np.ndarray


class Scores(NamedTuple):
    """The actor's outputs for some steps, and the gradient of each action's log-probability by them."""

    outputs: np.ndarray
    gradients: np.ndarray


class Update(Protocol):
    """The gradient steps on one rollout."""

    def evaluate(self, rows: np.ndarray) -> list[float]:
        """Compute the loss on these rows of the buffer, and return the fields of a :class:`Report`."""

    def step(self) -> bool:
        """Descend the last loss, unless its gradient is not finite."""


class Backend(Protocol):
    """Runs a policy for HybridPPO."""

    def hold_noise(self, choice_steps: float, parameter_steps: float) -> None:
        """Start a rollout's noise afresh, to be kept for this many steps on average."""

    def renew_noise(self, envs: Sequence[int]) -> None:
        """Let go of the noise that these envs hold."""

    def act(self, observations: Any) -> Sample:
        """Sample an action for each env."""

    def values(self, observations: Any) -> np.ndarray:
        """The value of each stream of reward, ``(n, n_streams)``."""

    def update(self, buffer: HybridRolloutBuffer, credit: Credit, settings: Settings) -> Update:
        """Prepare to learn from a full buffer."""

    def scores(self, buffer: HybridRolloutBuffer, credit: Credit, settings: Settings) -> Iterator[Scores]:
        """The scores of a full buffer's actions, a batch at a time."""


def in_batches(buffer: HybridRolloutBuffer, batch_size: int) -> list[np.ndarray]:
    """The rows of a buffer, in order."""
    return np.array_split(np.arange(buffer.values.size), math.ceil(buffer.values.size / batch_size))


class HeldNoise:
    """Keeps each env's noise for ``steps`` on average. ``draw`` gives new noise in the shape of a tensor."""

    def __init__(self, steps: float, draw: Callable[[th.Tensor], th.Tensor]):
        self._steps, self._draw = steps, draw
        self._held: th.Tensor | None = None
        self.renewed: Sequence[int] = ()

    def __call__(self, like: th.Tensor) -> th.Tensor:
        noise = self._draw(like)
        if self._held is not None and self._steps > 1:
            renews = th.rand(len(noise), dtype=noise.dtype, device=noise.device) < 1 / self._steps
            renews[list(self.renewed)] = True
            noise = th.where(renews[:, None], noise, self._held)
        self._held, self.renewed = noise, ()
        return noise


class AutogradBackend:
    """The :class:`Backend` for any policy. ``update_class`` is the rule that it learns by."""

    def __init__(self, policy: HybridPolicy, update_class: type["AutogradUpdate"]):
        self.policy, self._update_class = policy, update_class
        self.hold_noise(1, 1)

    def hold_noise(self, choice_steps: float, parameter_steps: float) -> None:
        self._noises = HeldNoise(choice_steps, gumbel_noise), HeldNoise(parameter_steps, th.randn_like)

    def renew_noise(self, envs: Sequence[int]) -> None:
        for noise in self._noises:
            noise.renewed = envs

    @th.no_grad()
    def act(self, observations: Any) -> Sample:
        policy, obs = self.policy, obs_as_tensor(observations, self.policy.device)
        distribution = policy.get_distribution(obs)
        if getattr(policy.forward, "__func__", None) is HybridPolicy.forward:
            selection = distribution.draw(False, *self._noises)
            policy.spaces.check_playable(obs, selection.actions.choices)
            flat, log_prob = distribution.flatten(selection), distribution.log_prob_parts(selection)
        else:  # an overridden forward is still called, as under stock PPO, and draws its own noise
            flat, _, joint = policy(obs)
            selection = distribution.select(flat)
            discrete = distribution.log_prob_parts(selection).discrete
            log_prob = Parts(discrete, joint - discrete)
        actions, compact = flat.cpu().numpy(), CompactActions(*(part.cpu().numpy() for part in selection.actions))
        return Sample(actions, actions.clip(-1, 1), compact, th.stack(log_prob).cpu().numpy())

    @th.no_grad()
    def values(self, observations: Any) -> np.ndarray:
        size = len(next(iter(observations.values())) if isinstance(observations, dict) else observations)
        rows: list[Any] = [slice(start, start + CHUNK) for start in range(0, size, CHUNK)]
        chunks = (take_row(observations, each) for each in rows)
        values = [self.policy.stream_values(obs_as_tensor(chunk, self.policy.device)) for chunk in chunks]
        return th.cat(values).cpu().numpy()

    def update(self, buffer: HybridRolloutBuffer, credit: Credit, settings: Settings) -> Update:
        return self._update_class(self.policy, buffer, credit, settings)

    def scores(self, buffer: HybridRolloutBuffer, credit: Credit, settings: Settings) -> Iterator[Scores]:
        kept: list[th.Tensor] = []

        def keep(module: Any, inputs: Any, outputs: th.Tensor) -> th.Tensor:
            kept[:] = [outputs.detach().requires_grad_()]
            return kept[0]

        for batch in map(buffer.get_parts, in_batches(buffer, settings.batch_size)):
            with self.policy.action_net.register_forward_hook(keep):
                log_prob = self.policy.get_distribution(batch.observations).log_prob(batch.actions)
            (gradients,) = th.autograd.grad(log_prob.sum(), kept)
            yield Scores(kept[0].numpy(force=True), gradients.numpy(force=True))


class AutogradUpdate:
    """PPO's :class:`Update`. For another rule, override :meth:`policy_loss`."""

    def __init__(self, policy: HybridPolicy, buffer: HybridRolloutBuffer, credit: Credit, settings: Settings):
        self.policy, self.buffer, self.credit, self.settings = policy, buffer, credit, settings
        self._old_log_probs: Any = credit.old_log_probs
        if self._old_log_probs is None:
            with th.no_grad():
                batches = map(buffer.get_parts, in_batches(buffer, CHUNK))
                self._old_log_probs = th.cat([self._score(batch)[0] for batch in batches]).cpu().numpy()

    def policy_loss(self, log_ratios: th.Tensor, advantages: th.Tensor) -> th.Tensor:
        """Both arguments have a row for each step, and a column for each factor of the action."""
        if self.settings.kl_coef is None:
            return losses.clipped_surrogate(log_ratios, advantages, self.settings.clip_range)
        return losses.penalized_surrogate(log_ratios, advantages, self.settings.kl_coef)

    def _tensor(self, array: np.ndarray) -> th.Tensor:
        return th.as_tensor(array, dtype=th.float32 if array.dtype.kind == "f" else None, device=self.policy.device)

    def _score(self, batch: HybridRolloutSamples) -> tuple[th.Tensor, th.Tensor, Parts, Parts]:
        """Each factor's log-probability and each stream's value; and the log-probability and entropy in two parts."""
        of_choice, of_head, advantage = self.credit.factors
        if not self.policy.spaces.layout.entities:
            values, log_prob, entropy = self.policy.evaluate_parts(batch.observations, batch.actions)
            return th.stack(log_prob if len(advantage) == 2 else [log_prob.joint], 1), values, log_prob, entropy
        distribution = self.policy.get_distribution(batch.observations)
        selection = distribution.select(batch.actions)
        chosen, densities = distribution.log_probs_apart(selection)
        factors = chosen.new_zeros(len(chosen), len(advantage)).index_add(1, self._tensor(of_choice), chosen)
        factors = factors.scatter_add(1, self._tensor(of_head)[selection.head], densities)
        values, log_prob = self.policy.stream_values(batch.observations), Parts(chosen.sum(1), densities.sum(1))
        return factors, values, log_prob, distribution.entropy_parts(selection)

    def evaluate(self, rows: np.ndarray) -> list[float]:
        settings, credit, batch = self.settings, self.credit, self.buffer.get_parts(rows)
        factors, values, log_prob, entropy = self._score(batch)

        advantages = self._tensor(credit.advantages[rows])
        if settings.normalize_advantage and advantages.numel() > 1:
            advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        advantages = advantages[:, self._tensor(credit.factors.advantage)]
        policy_loss = self.policy_loss(factors - self._tensor(self._old_log_probs[rows]), advantages)

        values = (values.view(len(rows), -1) - self._tensor(credit.shift)) / self._tensor(credit.scale)
        old_values, returns = self._tensor(credit.values[rows]), self._tensor(credit.returns[rows])
        by_stream = losses.value_loss(values, old_values, returns, settings.clip_range_vf)
        value_loss = by_stream @ self._tensor(credit.weights)
        bonus = settings.ent_coef_discrete * entropy.discrete + settings.ent_coef_continuous * entropy.continuous
        self._loss = policy_loss + settings.vf_coef * value_loss - bonus.mean()
        if settings.bounds_coef:
            bounds_loss = self.policy.get_distribution(batch.observations).bounds_loss(batch.actions)
            self._loss = self._loss + settings.bounds_coef * bounds_loss.mean()

        with th.no_grad():
            log_ratio = th.stack(log_prob) - th.stack(batch.old_log_prob)
            log_ratio = th.vstack([log_ratio, log_ratio.sum(0)])
            approx_kl = log_ratio.expm1() - log_ratio  # never negative: http://joschu.net/blog/kl-approx.html
            clipped = log_ratio.expm1().abs() > settings.clip_range
            means = th.vstack([*entropy, approx_kl, clipped]).mean(1)
        return [policy_loss.item(), value_loss.item(), *means.tolist()]

    def step(self) -> bool:
        self.policy.optimizer.zero_grad()
        self._loss.backward()
        if not th.nn.utils.clip_grad_norm_(self.policy.parameters(), self.settings.max_grad_norm).isfinite():
            return False
        self.policy.optimizer.step()
        return True
