"""Proximal Policy Optimization for hybrid actions."""

import copy
import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch as th
from stable_baselines3 import PPO
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import MaybeCallback, Schedule
from stable_baselines3.common.utils import obs_as_tensor
from stable_baselines3.common.vec_env import VecEnv

from sb3_hybrid.actions.layout.routing import CompactActions
from sb3_hybrid.algorithms.base import POLICY_NAMES, HybridAlgorithm
from sb3_hybrid.algorithms.native_env import EnvArgument
from sb3_hybrid.algorithms.ppo import entropy, preset
from sb3_hybrid.algorithms.ppo.advantage_scale import AdvantageScale
from sb3_hybrid.algorithms.ppo.gae_lambda import MeasuredLambda, candidate_advantages
from sb3_hybrid.algorithms.ppo.held_noise import RewardSearch, choice_steps, parameter_steps
from sb3_hybrid.algorithms.ppo.logs import log_update
from sb3_hybrid.algorithms.ppo.luck import LuckBaseline, explained_share, luck_keys
from sb3_hybrid.algorithms.ppo.rollout import Rollout, listeners_of
from sb3_hybrid.algorithms.preset import Recipe, takes_preset
from sb3_hybrid.algorithms.trials import best_start
from sb3_hybrid.backends.credit import Credit
from sb3_hybrid.backends.ppo import AutogradBackend, AutogradUpdate, Backend, Report, Scores, Settings
from sb3_hybrid.buffers.rollout import HybridRolloutBuffer, Streams, accumulate_backwards, merge_steps
from sb3_hybrid.fast.support import Reason
from sb3_hybrid.policies.normalizer import ValueHead
from sb3_hybrid.policies.on_policy import HybridPolicy
from sb3_hybrid.policies.wiring import head_places, option_places, shared_numbers
from sb3_hybrid.stepping.episodes import Episodes
from sb3_hybrid.stepping.making import Workers
from sb3_hybrid.utils.settings import check_ranges

SelfHybridPPO = TypeVar("SelfHybridPPO", bound="HybridPPO")

# How far each rollout moves the running statistics of returns
RETURN_STATISTICS_SHARE = 0.1
PRETRAINED_TARGET_KL = 0.02
AUTO_GAMMA = 0.99
# Of the update that shows which way costs fall. It has no critic.
CAUTIOUS_RATE, CAUTIOUS_DISCOUNT = 1e-3, 0.9
# The share of the luck that is taken out of the critic's targets too. The rest still tells it the values' level.
CRITICS_LUCK = 0.8
# A row learns from its own reward at first, and from the env's total after this share of a run
MIXING_SHARE = 0.7


class HybridPPO(HybridAlgorithm, PPO):
    """
    PPO for hybrid actions, on a raw or a wrapped env. Arguments that are not described here are those of SB3's ``PPO``.

    Plain policies on the CPU run on a compiled engine, which is the same algorithm and many times faster;
    :attr:`update_path` says which way this model trains, and why.

    :param policy: ``"HybridPolicy"`` (SB3's policy names mean the same), or a subclass of it.
    :param env: An env, a VecEnv, a PettingZoo ``ParallelEnv``, an id, or a callable that returns an env or a game.
    :param n_envs: How many copies to make of an id or a callable. By default the preset decides, or else there is one
        for each worker. With it, runs with different seeds share no episodes.
    :param n_workers: How many processes step the copies, or ``"auto"`` to time a step and decide.
    :param preset: ``"auto"`` chooses every setting that you do not pass, to suit the envs and the budget. From an id or
        a callable it makes up to ``preset_n_envs`` envs.
    :param normalize: Keep running statistics of observations and returns inside the model, so that their units do not
        matter. ``predict`` takes raw observations, and logs stay in the env's units.
    :param cost_limits: Limits on costs, by ``info`` key: ``{"missed": 4}`` keeps that key's sum over an episode at
        4 or below, on average. The model learns what a unit of each cost is worth: see :attr:`cost_multipliers`.
    :param gae_lambda: ``"auto"`` is the value that gives the gradient the least error. For ``gamma`` it is 0.99.
    :param normalize_advantage: ``"running"`` divides advantages by their spread over recent rollouts, and not over each
        minibatch, so that rare events count at their worth. They are 0 while no reward differs from another.
    :param episodes_per_seed: Start this many training episodes from each seed. They have the same luck, so each one
        tells the others how much of their advantages was luck, and that is taken out.
    :param kl_coef: Limit an update by a penalty of this weight on its KL divergence, in place of ``clip_range``.
    :param critic_learning_rate: Rate or schedule for the weights that only the value function uses.
        By default, ``learning_rate``.
    :param ent_coef_discrete: Entropy weight, or its schedule, for the choices. By default, ``ent_coef``. ``"auto"``
        steers their entropy toward ``target_entropy_discrete``.
    :param ent_coef_offset: A number or schedule to add to a weight that is ``"auto"``.
    :param ent_coef_continuous: Entropy weight, or its schedule, for the parameters. By default, ``ent_coef``.
    :param target_entropy_discrete: A share of the entropy of choosing evenly among the legal options, or its schedule.
        ``"auto"`` falls from 0.9 to 0, sooner where randomness costs more. It keeps options open while their
        parameters are learned.
    :param choice_noise_steps: For how many steps, on average, an env keeps the noise that samples its choices in
        training, or a schedule. Above 1, a choice repeats in a state that does not change, as it does in deterministic
        play, so the agent learns not to stall. ``"auto"`` is 20 in the second half of a run, and ``"sparse"`` is that
        only where episodes differ in length. It also holds the noise early in a run with long episodes or a reward
        that is hard to find, to explore.
    :param parameter_noise_steps: The same for the parameters' noise, which then explores further. ``"auto"`` holds it
        early in such runs. It multiplies ``ent_coef_continuous``.
    :param bounds_coef: The weight of a penalty on a mean outside its parameter's range, and on noise wider than that
        range. Samples there are clipped alike, so no reward can bring them back.
    :param separate_clipping: Clip the choices' and the parameters' probability ratios apart, as H-PPO does, instead
        of their product.
    :param bootstrap_time_outs: Whether the value of a truncated episode's last observation counts, as in SB3.
        ``"auto"`` leaves it out if the observation holds a clock that shows the limit.
    :param share_weights: In a PettingZoo game, whether agents with equal spaces share their weights.
    :param trial_share: The share of the budget to play again, beside training, in trials: at first to measure the
        features and where parameters should start, and at last to judge the deterministic policy. By default there is
        only the last, with 0.03, and only with ``cost_limits`` or after :func:`pretrain`.
    :param force_autograd: Never use the engine.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = dict.fromkeys(POLICY_NAMES, HybridPolicy)
    policy: HybridPolicy
    rollout_buffer: HybridRolloutBuffer

    #: The rule that the policy learns by. With a subclass of it, the model trains on autograd.
    update_class: ClassVar[type[AutogradUpdate]] = AutogradUpdate
    recipe, preset_n_envs = preset.RECIPE, preset.N_ENVS
    _exploration_hint = 'ent_coef_discrete="auto", or a target_entropy_discrete that falls more slowly'

    @takes_preset
    def __init__(
        self,
        policy: str | type[HybridPolicy],
        env: EnvArgument,
        learning_rate: float | Schedule = 3e-4,
        n_steps: int = 2048,
        batch_size: int = 64,
        n_epochs: int = 10,
        gamma: float | str = 0.99,
        gae_lambda: float | str = 0.95,
        clip_range: float | Schedule = 0.2,
        clip_range_vf: float | Schedule | None = None,
        normalize_advantage: bool | str = True,
        ent_coef: float = 0.0,
        vf_coef: float = 0.5,
        max_grad_norm: float = 0.5,
        use_sde: bool = False,
        sde_sample_freq: int = -1,
        rollout_buffer_class: type[HybridRolloutBuffer] | None = None,
        rollout_buffer_kwargs: dict[str, Any] | None = None,
        target_kl: float | None = None,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
        *,
        preset: str | None = None,
        normalize: bool = False,
        cost_limits: dict[str, float] | None = None,
        critic_learning_rate: float | Schedule | None = None,
        ent_coef_discrete: str | float | Schedule | None = None,
        ent_coef_continuous: float | Schedule | None = None,
        target_entropy_discrete: str | float | Schedule = "auto",
        choice_noise_steps: str | float | Schedule = 1,
        bounds_coef: float = 0.0,
        separate_clipping: bool = False,
        episodes_per_seed: int = 1,
        kl_coef: float | Schedule | None = None,
        ent_coef_offset: float | Schedule = 0.0,
        parameter_noise_steps: str | float | Schedule = 1,
        bootstrap_time_outs: bool | str = True,
        share_weights: bool = True,
        n_envs: int | None = None,
        n_workers: Workers = 1,
        force_autograd: bool = False,
        trial_share: float | None = None,
    ):
        if isinstance(ent_coef, str):
            raise TypeError(
                f'ent_coef is {ent_coef!r}. Give a number, or steer the choices by ent_coef_discrete="auto".'
            )
        self.preset = preset
        self.normalize = normalize
        self.cost_limits = cost_limits
        self.critic_learning_rate = critic_learning_rate
        self.ent_coef_discrete = ent_coef_discrete
        self.ent_coef_continuous = ent_coef_continuous
        self.target_entropy_discrete = target_entropy_discrete
        self.choice_noise_steps = choice_noise_steps
        self.bounds_coef = bounds_coef
        self.separate_clipping = separate_clipping
        self.episodes_per_seed = episodes_per_seed
        self.kl_coef = kl_coef
        self.ent_coef_offset = ent_coef_offset
        self.parameter_noise_steps = parameter_noise_steps
        self.bootstrap_time_outs = bootstrap_time_outs
        self.force_autograd = force_autograd
        self.trial_share = trial_share
        self._entropy, self._luck, self._lambda = entropy.EntropyController(), LuckBaseline(), MeasuredLambda()
        self._advantage_scale, self._search = AdvantageScale(), RewardSearch()
        if not share_weights:
            policy_kwargs = (policy_kwargs or {}) | {"share_weights": False}
        super().__init__(
            policy,
            env,
            learning_rate=learning_rate,
            n_steps=n_steps,
            batch_size=batch_size,
            n_epochs=n_epochs,
            gamma=gamma,
            gae_lambda=gae_lambda,
            clip_range=clip_range,
            clip_range_vf=clip_range_vf,
            normalize_advantage=normalize_advantage,
            ent_coef=ent_coef,
            vf_coef=vf_coef,
            max_grad_norm=max_grad_norm,
            use_sde=use_sde,
            sde_sample_freq=sde_sample_freq,
            rollout_buffer_class=rollout_buffer_class,
            rollout_buffer_kwargs=rollout_buffer_kwargs,
            target_kl=target_kl,
            stats_window_size=stats_window_size,
            tensorboard_log=tensorboard_log,
            policy_kwargs=policy_kwargs,
            verbose=verbose,
            seed=seed,
            device=device,
            _init_setup_model=_init_setup_model,
            n_envs=n_envs,
            n_workers=n_workers,
        )

    def _setup_model(self) -> None:
        self.rollout_buffer_class = self.rollout_buffer_class or HybridRolloutBuffer
        for given, needed in (self.policy_class, HybridPolicy), (self.rollout_buffer_class, HybridRolloutBuffer):
            if not (isinstance(given, type) and issubclass(given, needed)):
                raise TypeError(f"HybridPPO cannot use {given}. Pass {needed.__name__} or a subclass of it.")
        if isinstance(self.ent_coef_continuous, str):
            raise TypeError(f"ent_coef_continuous is {self.ent_coef_continuous!r}. Give a number or a schedule.")
        if isinstance(self.ent_coef_discrete, str) and self.ent_coef_discrete != "auto":
            raise TypeError(f'ent_coef_discrete is {self.ent_coef_discrete!r}. Give "auto", a number or a schedule.')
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

    def _fit_preset(self, recipe: Recipe, budget: int, counted: int) -> None:
        """Before the first run, close the copies of the env that its budget does not call for."""
        if self._has_spare_envs and (wanted := recipe.n_envs_for(budget)) < self.n_envs:
            base: Any = self.env.unwrapped  # type: ignore[union-attr]
            base.resize(wanted, for_good=True)
            self.n_envs = self.rollout_buffer.n_envs = wanted
            self.set_env(base)
        self._has_spare_envs = False
        super()._fit_preset(recipe, budget, counted)

    def _optimizers(self) -> tuple[th.optim.Optimizer, ...]:
        return (self.policy.optimizer,)

    def _auto_values(self) -> dict[str, float]:
        return {"gamma": AUTO_GAMMA, "gae_lambda": self._lambda.value}

    def _own_unsupported_reason(self) -> Reason | None:
        buffer_class = type(self.rollout_buffer) if hasattr(self, "rollout_buffer") else self.rollout_buffer_class
        if buffer_class not in (None, HybridRolloutBuffer):
            return Reason(f"the buffer is a {buffer_class.__name__}")
        if self.update_class is not AutogradUpdate:
            return Reason(f"update_class is {self.update_class.__name__}")
        return super()._own_unsupported_reason()

    def _backend(self) -> Backend:
        if self._unsupported_reason() is not None:
            return AutogradBackend(self.policy, self.update_class)
        from sb3_hybrid.fast.ppo import CompiledBackend

        return self._training.cached(CompiledBackend, self.policy, self.n_envs)

    def _make_actor(self, n: int) -> Any:
        from sb3_hybrid.fast.actor import OnPolicyActor

        return OnPolicyActor(self.policy, n)

    def learn(
        self: SelfHybridPPO,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int = 1,
        tb_log_name: str = "HybridPPO",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> SelfHybridPPO:
        super().learn(total_timesteps, callback, log_interval, tb_log_name, reset_num_timesteps, progress_bar)
        self._end_learn()
        return self

    def _setup_learn(self, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        if len(self.policy.value_heads()) > 1 and getattr(self._vec_normalize_env, "norm_reward", False):
            raise ValueError("VecNormalize would scale the reward, but not the entities' own. Use normalize=True.")
        self._search.start_run()
        episodes = self._episodes
        started = super()._setup_learn(*args, **kwargs)
        if self._episodes is not episodes:
            self._luck = LuckBaseline()
        return started

    def collect_rollouts(
        self, env: VecEnv, callback: BaseCallback, rollout_buffer: RolloutBuffer, n_rollout_steps: int
    ) -> bool:
        """Fill the buffer, and return False if a callback stopped training. Callbacks read the locals, as in SB3."""
        stepped = self._stepped(env)
        if not isinstance(rollout_buffer, HybridRolloutBuffer):
            return super().collect_rollouts(stepped, callback, rollout_buffer, n_rollout_steps)
        # These may have been fitted since the last rollout, for which the buffer allocates itself anew
        rollout_buffer.buffer_size = n_rollout_steps
        rollout_buffer.gamma, rollout_buffer.gae_lambda = self.gamma, self.gae_lambda
        self.policy.set_training_mode(False)
        callback.on_rollout_start()
        backend, listeners = self._backend(), listeners_of(callback)
        rollout = Rollout(rollout_buffer, backend, has_own_rewards=len(self.policy.value_heads()) > 1)
        shows_outputs = any(getattr(listener, "reads_policy_outputs", True) for listener in listeners)
        backend.hold_noise(*self._noise_steps())
        episodes = getattr(stepped, "episodes", None) or Episodes(env.num_envs)

        for n_steps in range(n_rollout_steps):
            if self._episodes is not None:
                rollout_buffer.luck_keys[n_steps] = luck_keys(self._episodes.groups, self._episodes.steps)
            sample, ages = backend.act(self._last_obs), episodes.steps
            clipped_actions = sample.clipped.copy()
            new_obs, rewards, dones, infos = stepped.step(clipped_actions)
            self.num_timesteps += env.num_envs

            if listeners:
                actions = sample.flat.copy()
                if shows_outputs:
                    obs_tensor = obs_as_tensor(self._last_obs, self.device)  # type: ignore[arg-type]
                    values = th.as_tensor(backend.values(self._last_obs).sum(1, keepdims=True), device=self.device)
                    log_probs = th.as_tensor(sample.log_probs.sum(0), device=self.device)
                callback.update_locals(locals())
            if not callback.on_step():
                return False

            self._update_info_buffer(infos, dones)
            if ended := dones.nonzero()[0].tolist():
                backend.renew_noise(ended)
                for index in ended:
                    self._episode_length.add_ended(int(ages[index]) + 1)
            rollout.add(self._last_obs, sample, rewards, self._last_episode_starts, infos, ended)
            self._last_obs, self._last_episode_starts = new_obs, dones  # type: ignore[assignment]

        n_steps = n_rollout_steps
        values = th.as_tensor(self._finish_rollout(rollout, dones), device=self.device)
        callback.update_locals(locals())
        callback.on_rollout_end()
        return True

    def _finish_rollout(self, rollout: Rollout, dones: np.ndarray) -> np.ndarray:
        """Adjust the rewards and compute advantages. Return the last values."""
        if self._seeks_clock:
            self._seek_clock(*rollout.transitions(self._last_obs, dones))
        rewards = self._limit_rewards(rollout.rewards())
        rewards[..., 0] -= self._penalties(rewards.sum(2))
        self._search.update(rewards, rollout.has_terminated, self.num_timesteps / max(self._total_timesteps, 1))
        is_auto = self.bootstrap_time_outs == "auto"
        return rollout.finish(rewards, self._last_obs, dones, self._bootstraps_time_outs, bounded=is_auto)

    def _noise_steps(self) -> list[float]:
        usual = {"choice_noise_steps": choice_steps, "parameter_noise_steps": parameter_steps}
        settings = {name: getattr(self, name) for name in usual}
        steps = {
            name: self._scheduled(
                partial(usual[name], value, self._episode_length, self._search) if isinstance(value, str) else value
            )
            for name, value in settings.items()
        }
        check_ranges(steps)
        return list(steps.values())

    def train(self) -> None:
        """Update the policy on the last rollout."""
        buffer = self.rollout_buffer
        streams, candidates = self._without_luck()
        self._update_running_statistics(streams)
        credit = self._credit(streams)
        self._update_learning_rates()
        settings, backend = self._current_settings(), self._backend()
        if candidates.size and self._search.has_signal:
            self._measure_lambda(candidates, backend.scores(buffer, credit, settings))
        epochs = self._optimize(backend, credit, settings)
        self._n_updates += len(epochs)
        means = Report(*np.mean([report for epoch in epochs for report in epoch], 0).tolist())
        if self.ent_coef_discrete == "auto" and self._search.is_over:  # a search needs its choices random
            self._steer_entropy(means.entropy_discrete)
        log_update(self.logger, buffer, self.policy, settings, means, epochs[-1])
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        if self._current_progress_remaining == 0:
            self._judge_policy()  # before callbacks hear that training has ended

    def _optimize(self, backend: Backend, credit: Credit, settings: Settings) -> list[list[Report]]:
        """Return a report of each minibatch in each epoch."""
        self.policy.set_training_mode(True)
        update = backend.update(self.rollout_buffer, credit, settings)
        epochs: list[list[Report]] = []
        for epoch in range(self.n_epochs):
            epochs.append([])
            for rows in self.rollout_buffer.minibatch_indices(self.batch_size):
                epochs[-1].append(report := Report._make(update.evaluate(rows)))
                if not self._within_target_kl(report, epoch):
                    return epochs
                if not update.step():
                    raise self._diverged()
        return epochs

    def _lower_costs(self, prices: np.ndarray) -> None:
        """Learn from the last rollout again, with its costs as the only reward."""
        buffer, optimizer = self.rollout_buffer, self.policy.optimizer
        savings = -self._last_costs @ prices
        savings = (savings - savings.mean())[..., None]
        accumulate_backwards(savings, CAUTIOUS_DISCOUNT * (1 - buffer.episode_starts[1:, :, None]))
        savings -= 0 if self._episodes is None else LuckBaseline()(savings, buffer.luck_keys)
        credit = Credit.of(self.policy, buffer, buffer.streams, self.separate_clipping, mixing=1.0)
        advantages = np.ones_like(credit.advantages) * np.float32(merge_steps(AdvantageScale()(savings)))
        settings = replace(self._current_settings(), ent_coef_discrete=0.0, ent_coef_continuous=0.0, vf_coef=0.0)
        moments = copy.deepcopy(optimizer.state_dict())
        optimizer.state.clear()
        for group in optimizer.param_groups:
            group["lr"] = CAUTIOUS_RATE
        try:
            self._optimize(self._backend(), credit._replace(advantages=advantages), settings)
        finally:
            optimizer.load_state_dict(moments)

    def _choose_start(self, budget: float) -> None:
        layout, std = self.action_space.layout, math.exp(self.policy.log_std_init)
        if "start_near_zero" not in self.policy_kwargs:
            if share := best_start(self._play_trial, self.policy, self.n_envs, std, budget):
                self.policy.start_at(share * layout.zero_slots[layout.routing.head_slot])
            self.logger.record("trial/start_near_zero", share)

    def _without_luck(self) -> tuple[Streams, np.ndarray]:
        """The rollout's streams and, if ``gae_lambda`` is measured, its advantages with each candidate."""
        buffer = self.rollout_buffer
        advantages, values, returns = buffer.streams
        candidates = candidate_advantages(buffer) if "gae_lambda" in self._auto else advantages[..., :0]
        if self._episodes is not None:
            luck = self._luck(np.dstack([advantages, candidates]), buffer.luck_keys)
            luck, candidates = luck[..., : values.shape[2]], candidates - luck[..., values.shape[2] :]
            self.logger.record("train/luck_share", explained_share(luck, advantages))
            advantages, returns = advantages - luck, returns - CRITICS_LUCK * luck
            buffer.advantages[:] = advantages.sum(2)
        return Streams(advantages, values, returns), candidates

    def _measure_lambda(self, candidates: np.ndarray, scores: Iterable[Scores]) -> None:
        layout = self.action_space.layout
        shared = np.arange(layout.routing.n_options + layout.routing.n_heads)
        if layout.entities:
            shared = shared_numbers(layout, option_places(layout) + head_places(layout))
        outputs, gradients = (np.vstack(each)[:, : len(shared)] for each in zip(*scores, strict=True))
        self._lambda.update(merge_steps(candidates), gradients, outputs, shared, self._total_timesteps)
        self._update_auto_settings()
        self.logger.record("train/gae_lambda", self.gae_lambda)

    def _update_running_statistics(self, streams: Streams) -> None:
        buffer = self.rollout_buffer
        self._update_statistics(merge_steps(buffer.observations))
        self._episode_length.update(buffer.episode_starts)
        for head, own in self.policy.value_heads():
            if isinstance(head, ValueHead):
                head.rescale(streams.returns[..., own], RETURN_STATISTICS_SHARE)
        if self._summary is not None:
            actions = CompactActions(merge_steps(buffer.choices), merge_steps(buffer.parameters))
            self._summary.add_actions(actions, self._current_progress_remaining)

    def _credit(self, streams: Streams) -> Credit:
        is_team = self.action_space.layout.entities.is_team
        mixing = 0.0 if is_team else min((1 - self._current_progress_remaining) / MIXING_SHARE, 1.0) ** 2
        standardise: Any = None
        if self.normalize_advantage == "running":
            standardise = self._advantage_scale if self._search.has_signal else np.zeros_like
        return Credit.of(self.policy, self.rollout_buffer, streams, self.separate_clipping, mixing, standardise)

    def _update_learning_rates(self) -> None:
        self._update_learning_rate(self.policy.optimizer)
        rate = self._scheduled(self.lr_schedule if self.critic_learning_rate is None else self.critic_learning_rate)
        self.logger.record("train/critic_learning_rate", rate)
        for group in self.policy.optimizer.param_groups:
            group["lr"] = rate if group.get("is_critic") else group["lr"] * self._actor_rate_share()

    def _current_settings(self) -> Settings:
        def entropy_weight(setting: Any) -> float:
            setting = self.ent_coef if setting is None else setting
            if setting == "auto":
                return self._entropy.weight + self._scheduled(self.ent_coef_offset)
            return self._scheduled(setting)

        size = self.rollout_buffer.values.size
        return Settings(
            clip_range=self._scheduled(self.clip_range),
            clip_range_vf=None if self.clip_range_vf is None else self._scheduled(self.clip_range_vf),
            ent_coef_discrete=entropy_weight(self.ent_coef_discrete),
            # Held noise counts once for each step that it lasts, so its entropy bonus is scaled alike
            ent_coef_continuous=entropy_weight(self.ent_coef_continuous) * self._noise_steps()[1],
            vf_coef=float(self.vf_coef),
            max_grad_norm=float(self.max_grad_norm),
            normalize_advantage=bool(self.normalize_advantage) and self.normalize_advantage != "running",
            bounds_coef=float(self.bounds_coef),
            kl_coef=None if self.kl_coef is None else self._scheduled(self.kl_coef),
            batch_size=min(self.batch_size or size, size),
        )

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_luck"]

    def _steer_entropy(self, current: float) -> None:
        target: Any = self.target_entropy_discrete
        if target == "auto":
            progress = 1 - self._current_progress_remaining
            target = entropy.PRETRAINED_TARGET if self._pretrained else self._entropy.falling_target(progress)
        observations, choices = merge_steps(self.rollout_buffer.observations), merge_steps(self.rollout_buffer.choices)
        greatest = self.policy.spaces.constraints.greatest_entropy(observations, choices)
        self._entropy.update(current, greatest, self._scheduled(target))

    def _start_from_teacher(self) -> None:
        super()._start_from_teacher()
        self._entropy.weight, self._search.is_over = entropy.LOWEST, True
        if self.target_kl is None:  # a cloned policy is narrow, so the usual step would carry it far off
            self.target_kl = PRETRAINED_TARGET_KL

    def _within_target_kl(self, report: Report, epoch: int) -> bool:
        if self.target_kl is None or report.approx_kl <= 1.5 * self.target_kl:
            return True
        if self.verbose >= 1:
            print(f"Ending the update early, in epoch {epoch}: KL is {report.approx_kl:.3g}, past target_kl")
        return False
