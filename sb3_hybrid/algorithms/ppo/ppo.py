"""Proximal Policy Optimization for hybrid actions."""

from numbers import Real
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch as th
from stable_baselines3 import PPO
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, Schedule
from stable_baselines3.common.utils import explained_variance
from stable_baselines3.common.vec_env import VecEnv

from sb3_hybrid.algorithms.base import STOCK_POLICY_NAMES, HybridAlgorithm
from sb3_hybrid.algorithms.option_usage import log_option_usage
from sb3_hybrid.algorithms.ppo import fast
from sb3_hybrid.algorithms.ppo.diagnostics import approx_kl, summarise
from sb3_hybrid.algorithms.ppo.update import AutogradUpdate, Report, Settings
from sb3_hybrid.buffers.rollout import HybridRolloutBuffer, merge_steps
from sb3_hybrid.policies.on_policy import HybridPolicy

SelfHybridPPO = TypeVar("SelfHybridPPO", bound="HybridPPO")


class HybridPPO(HybridAlgorithm, PPO):
    """
    PPO for hybrid actions, on a raw or a wrapped env. It takes the arguments of SB3's ``PPO``, and those below.

    MLP policies on the CPU train without autograd, which is the same algorithm and several times faster;
    :attr:`update_path` says which way this model trains, and why.

    :param policy: ``"HybridPolicy"`` (SB3's policy names mean the same), or a subclass of it.
    :param env: An env, an id or a VecEnv.
    :param critic_learning_rate: Rate or schedule for the weights that only the value function uses.
        By default, ``learning_rate``.
    :param ent_coef_discrete: Entropy weight, or its schedule, for the choices. By default, ``ent_coef``. One that
        decays to 0 keeps options open until their parameters are good.
    :param ent_coef_continuous: The same for the parameters.
    :param separate_clipping: Clip the choices' and the parameters' probability ratios apart, as H-PPO does, instead
        of their product.
    :param force_autograd: Never take the fast path.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = dict.fromkeys(
        ("HybridPolicy", *STOCK_POLICY_NAMES), HybridPolicy
    )
    policy: HybridPolicy
    rollout_buffer: HybridRolloutBuffer

    def __init__(
        self,
        policy: str | type[HybridPolicy],
        env: GymEnv | str | None,
        *args: Any,
        critic_learning_rate: float | Schedule | None = None,
        ent_coef_discrete: float | Schedule | None = None,
        ent_coef_continuous: float | Schedule | None = None,
        separate_clipping: bool = False,
        force_autograd: bool = False,
        **kwargs: Any,
    ):
        self.critic_learning_rate = critic_learning_rate
        self.ent_coef_discrete = ent_coef_discrete
        self.ent_coef_continuous = ent_coef_continuous
        self.separate_clipping = separate_clipping
        self.force_autograd = force_autograd
        super().__init__(policy, env, *args, **kwargs)

    def _setup_model(self) -> None:
        self.rollout_buffer_class = self.rollout_buffer_class or HybridRolloutBuffer
        for given, needed in (self.policy_class, HybridPolicy), (self.rollout_buffer_class, HybridRolloutBuffer):
            if not (isinstance(given, type) and issubclass(given, needed)):
                raise TypeError(f"HybridPPO cannot use {given}. Pass {needed.__name__} or a subclass of it.")
        for name in ("critic_learning_rate", "ent_coef_discrete", "ent_coef_continuous"):
            value = getattr(self, name)
            if not (value is None or isinstance(value, Real) or callable(value)):
                raise TypeError(f"{name} is {value!r}. Give a number, or a function of the remaining progress.")
        super()._setup_model()
        self._group_critic_weights()

    def _group_critic_weights(self) -> None:
        """Always a group of their own, so that a saved optimiser fits whatever ``critic_learning_rate`` is later."""
        policy = self.policy
        modules = [policy.value_net, getattr(policy.mlp_extractor, "value_net", None)]
        if not policy.share_features_extractor:
            modules.append(policy.vf_features_extractor)
        critic = {weight for module in modules if module is not None for weight in module.parameters()}
        for group in list(policy.optimizer.param_groups):
            if moved := [weight for weight in group["params"] if weight in critic]:
                group["params"] = [weight for weight in group["params"] if weight not in critic]
                policy.optimizer.add_param_group({**group, "params": moved, "is_critic": True})

    @property
    def update_path(self) -> str:
        """``"fast"``, or ``"autograd: "`` and the reason. Decided anew for every rollout and update."""
        reason = "force_autograd=True" if self.force_autograd else fast.obstacle(self.policy, self.rollout_buffer)
        return "fast" if reason is None else f"autograd: {reason}"

    def collect_rollouts(
        self, env: VecEnv, callback: BaseCallback, rollout_buffer: RolloutBuffer, n_rollout_steps: int
    ) -> bool:
        if self.update_path == "fast" and rollout_buffer is self.rollout_buffer:
            return fast.collect_rollouts(self, env, callback, self.rollout_buffer, n_rollout_steps)
        return super().collect_rollouts(env, callback, rollout_buffer, n_rollout_steps)

    def train(self) -> None:
        """Update the policy on the last rollout."""
        self._split_log_probs()
        self.policy.set_training_mode(True)
        self._update_learning_rates()
        settings = self._current_settings()
        update_class = fast.FastUpdate if self.update_path == "fast" else AutogradUpdate
        update = update_class(self.policy, self.rollout_buffer, settings)

        epochs: list[list[Report]] = []
        within_kl = True
        while within_kl and len(epochs) < self.n_epochs:
            epochs.append([])
            self._n_updates += 1
            for rows in self.rollout_buffer.minibatch_indices(self.batch_size):
                report = update.evaluate(rows)
                epochs[-1].append(report)
                if not (within_kl := self._within_target_kl(report, epoch=len(epochs) - 1)):
                    break
                update.step()
        update.finish()
        self._log_update(epochs, settings)

    def learn(
        self: SelfHybridPPO,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int = 1,
        tb_log_name: str = "HybridPPO",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> SelfHybridPPO:
        if self.verbose >= 1:
            print(f"Update path: {self.update_path}")
        return super().learn(total_timesteps, callback, log_interval, tb_log_name, reset_num_timesteps, progress_bar)

    def _split_log_probs(self) -> None:
        """SB3's collection loop stores joint log-probabilities. The policy is still the one that acted, so ask it."""
        buffer = self.rollout_buffer
        discrete = merge_steps(buffer.discrete_log_probs)
        if not np.isnan(discrete).any():
            return
        self.policy.set_training_mode(False)
        for rows in np.array_split(np.arange(len(discrete)), max(1, len(discrete) // (self.batch_size or 1024))):
            batch = buffer.get_parts(rows)
            with th.no_grad():
                log_prob = self.policy.get_distribution(batch.observations).log_prob_parts(batch.actions)
            discrete[rows] = log_prob.discrete.cpu().numpy()
        buffer.continuous_log_probs[:] = buffer.log_probs - buffer.discrete_log_probs

    def _scheduled(self, value: float | Schedule | None, default: float | Schedule) -> float:
        value = default if value is None else value
        return float(value(self._current_progress_remaining) if callable(value) else value)

    def _update_learning_rates(self) -> None:
        self._update_learning_rate(self.policy.optimizer)
        critic_rate = self._scheduled(self.critic_learning_rate, self.lr_schedule)
        self.logger.record("train/critic_learning_rate", critic_rate)
        for group in self.policy.optimizer.param_groups:
            if group.get("is_critic"):
                group["lr"] = critic_rate

    def _current_settings(self) -> Settings:
        return Settings(
            clip_range=self._scheduled(None, self.clip_range),
            clip_range_vf=None if self.clip_range_vf is None else self._scheduled(None, self.clip_range_vf),
            ent_coef_discrete=self._scheduled(self.ent_coef_discrete, self.ent_coef),
            ent_coef_continuous=self._scheduled(self.ent_coef_continuous, self.ent_coef),
            vf_coef=float(self.vf_coef),
            max_grad_norm=float(self.max_grad_norm),
            normalize_advantage=self.normalize_advantage,
            separate_clipping=self.separate_clipping,
        )

    def _within_target_kl(self, report: Report, epoch: int) -> bool:
        if self.target_kl is None or (kl := approx_kl(report.log_ratio.sum(0)).mean()) <= 1.5 * self.target_kl:
            return True
        if self.verbose >= 1:
            print(f"Ending the update early, in epoch {epoch}: KL is {kl:.3g}, past target_kl")
        return False

    def _log_update(self, epochs: list[list[Report]], settings: Settings) -> None:
        buffer, layout = self.rollout_buffer, self.action_space.layout
        figures = summarise(epochs, settings)
        figures["explained_variance"] = explained_variance(buffer.values.ravel(), buffer.returns.ravel())
        if layout.routing.option_head_count.any():
            figures["std"] = self.policy.log_std.detach().exp().mean().item()
        for name in ("clip_range", "clip_range_vf", "ent_coef_discrete", "ent_coef_continuous"):
            if getattr(settings, name) is not None:
                figures[name] = getattr(settings, name)
        for name, value in figures.items():
            self.logger.record(f"train/{name}", value)
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        log_option_usage(self.logger, layout, merge_steps(buffer.choices))
