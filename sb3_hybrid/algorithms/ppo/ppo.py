"""Proximal Policy Optimization for hybrid actions."""

from functools import partial
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch as th
from stable_baselines3 import PPO
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import MaybeCallback, Schedule
from stable_baselines3.common.utils import explained_variance, obs_as_tensor
from stable_baselines3.common.vec_env import VecEnv

from sb3_hybrid.actions.layout.routing import CompactActions
from sb3_hybrid.algorithms.base import POLICY_NAMES, EnvArgument
from sb3_hybrid.algorithms.option_usage import log_option_usage
from sb3_hybrid.algorithms.ppo import entropy, preset
from sb3_hybrid.algorithms.ppo.credit import Credit, Streams
from sb3_hybrid.algorithms.ppo.held_noise import HeldNoise, choice_steps, parameter_steps
from sb3_hybrid.algorithms.ppo.own_rewards import OwnRewards
from sb3_hybrid.algorithms.ppo.reward_tape import RewardTape
from sb3_hybrid.algorithms.ppo.shared_seeds import SharedSeeds, can_seed_every_episode
from sb3_hybrid.algorithms.ppo.update import AutogradUpdate, Report, Settings
from sb3_hybrid.algorithms.preset import PresetMixin, takes_preset
from sb3_hybrid.buffers.rollout import HybridRolloutBuffer, merge_steps
from sb3_hybrid.distributions.followers import gumbel_noise
from sb3_hybrid.policies.normalizer import ValueHead
from sb3_hybrid.policies.on_policy import HybridPolicy
from sb3_hybrid.stepping.making import Workers
from sb3_hybrid.stepping.seeds import training_seed
from sb3_hybrid.stepping.stepper import Stepper, can_seed
from sb3_hybrid.utils.settings import check_ranges

SelfHybridPPO = TypeVar("SelfHybridPPO", bound="HybridPPO")

# How far each rollout moves the running statistics of returns
RETURN_STATISTICS_SHARE = 0.1
PRETRAINED_TARGET_KL = 0.02
# The share of the luck that is taken out of the critic's targets too. The rest still tells it the values' level.
CRITICS_LUCK = 0.8
# A row learns from its own reward at first, and from the env's total after this share of a run
HINTED_SHARE = 0.7


class HybridPPO(PresetMixin, PPO):
    """
    PPO for hybrid actions, on a raw or a wrapped env. Arguments that are not described here are those of SB3's ``PPO``.

    MLP policies on the CPU run on a compiled engine, which is the same algorithm and many times faster;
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
    :param gamma: ``"auto"`` sets it, or ``gae_lambda``, from the usual number of steps between large rewards.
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
        ``"auto"`` falls from 0.9 to 0, which keeps options open until their parameters are good.
    :param choice_noise_steps: For how many steps, on average, an env keeps the noise that samples its choices in
        training, or a schedule. Above 1, a choice repeats in a state that does not change, as it does in deterministic
        play, so the agent learns not to stall. ``"auto"`` is 20 in the second half of a run, and ``"sparse"`` is that
        only where rewards are rare, where it also holds the noise early, to explore.
    :param parameter_noise_steps: The same for the parameters' noise, which then explores further. ``"auto"`` holds it
        early in a run with long episodes. It multiplies ``ent_coef_continuous``.
    :param bounds_coef: The weight of a penalty on a mean outside its parameter's range, and on noise wider than that
        range. Samples there are clipped alike, so no reward can bring them back.
    :param separate_clipping: Clip the choices' and the parameters' probability ratios apart, as H-PPO does, instead
        of their product.
    :param bootstrap_time_outs: Whether the value of a truncated episode's last observation counts, as in SB3.
        ``"auto"`` leaves it out if the observation holds a clock that shows the limit, or once values diverge.
    :param share_weights: In a PettingZoo game, whether agents with equal spaces share their weights.
    :param force_autograd: Never use the engine.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = dict.fromkeys(POLICY_NAMES, HybridPolicy)
    policy: HybridPolicy
    rollout_buffer: HybridRolloutBuffer

    _learned = ("_steered_ent_coef",)
    _follows_horizon = ("gamma", "gae_lambda")
    _shared_seeds: SharedSeeds | None = None
    _own_rewards: OwnRewards | None = None
    #: What a test of the env showed, once.
    _seeds_every_episode: tuple[Any, bool] | None = None
    _keeps_options = 'ent_coef_discrete="auto", or a target_entropy_discrete that falls more slowly'
    preset_n_envs, _n_envs_for = preset.N_ENVS, staticmethod(preset.n_envs_for)
    _recipe, _for_horizon = staticmethod(preset.recipe), staticmethod(preset.for_horizon)
    _preset_yields: ClassVar[dict[str, tuple[str, ...]]] = {"ent_coef": ("ent_coef_discrete", "ent_coef_continuous")}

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
        normalize_advantage: bool = True,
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
    ):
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
        self._steered_ent_coef = entropy.START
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

    def _fit_buffer(self) -> None:
        self.rollout_buffer.n_envs = self.n_envs

    def _optimizers(self) -> tuple[th.optim.Optimizer, ...]:
        return (self.policy.optimizer,)

    def _own_obstacle(self) -> str | None:
        kind = type(self.rollout_buffer) if hasattr(self, "rollout_buffer") else self.rollout_buffer_class
        other_buffer = kind is not None and kind is not HybridRolloutBuffer
        return super()._own_obstacle() or (f"the buffer is a {kind.__name__}" if other_buffer else None)  # type: ignore[union-attr]

    def _make_actor(self, n: int) -> Any:
        from sb3_hybrid.fast.actor import OnPolicyActor

        return OnPolicyActor(self.policy, n)

    def _make_update(self) -> Any:
        if self._obstacle() is not None:
            return AutogradUpdate(self.policy)
        from sb3_hybrid.fast.ppo import FastUpdate

        size = self.rollout_buffer.values.size
        return self._training.twin(FastUpdate, self.policy, size, min(self.batch_size or size, size))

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

    def _plan_episodes(self, stepper: Stepper, resets_envs: bool) -> None:
        shared, size = self._shared_seeds, int(self.episodes_per_seed)
        if size == 1:
            self._shared_seeds = None
        elif resets_envs or shared is None or shared.size != size:
            key = np.random.randint(2**31) if self.seed is None else self.seed
            first_seed = training_seed(key, self._steps_before, self.num_timesteps * (not resets_envs), self._n_updates)
            if resets_envs and (self._seeds_every_episode or [None])[0] is not self.env:
                self._seeds_every_episode = self.env, can_seed_every_episode(stepper, self.policy, first_seed - 2**20)
            every = can_seed(stepper.venv) and (self._seeds_every_episode or (None, True))[1]
            self._shared_seeds = SharedSeeds(size, self.n_envs, first_seed, every)
        stepper.plan(self._shared_seeds.seed_of if self._shared_seeds else None)

    def collect_rollouts(
        self, env: VecEnv, callback: BaseCallback, rollout_buffer: RolloutBuffer, n_rollout_steps: int
    ) -> bool:
        if (buffer := self.rollout_buffer) is not rollout_buffer:
            return super().collect_rollouts(env, callback, rollout_buffer, n_rollout_steps)
        # These may have been fitted since the last rollout, for which the buffer allocates itself anew
        buffer.buffer_size, buffer.gamma, buffer.gae_lambda = n_rollout_steps, self.gamma, self.gae_lambda
        if self._shared_seeds is not None and self._stepper is not None:
            self._shared_seeds.begin_rollout(self._stepper)
        self._own_rewards = OwnRewards(self.action_space.layout) if len(self.policy.value_heads()) > 1 else None
        if self._own_rewards is not None and getattr(self._vec_normalize_env, "norm_reward", False):
            raise ValueError("VecNormalize would scale the reward, but not the entities' own. Use normalize=True.")
        if self._obstacle() is not None:
            return self._collect_with_torch(env, callback, n_rollout_steps)
        self.policy.set_training_mode(False)
        buffer.reset()
        callback.on_rollout_start()
        self._collector().hold_noise(*self._noise_steps())
        return self._collector().collect(self, env, callback, buffer, n_rollout_steps)

    def _collector(self) -> Any:
        from sb3_hybrid.algorithms.ppo.collection import Collector

        return self._training.twin(Collector, self.policy, self.n_envs)

    def _collect_with_torch(self, env: VecEnv, callback: BaseCallback, n_steps: int) -> bool:
        buffer, policy, tape = self.rollout_buffer, self.policy, RewardTape(self._stepped(env))
        draws: tuple[Any, Any] = gumbel_noise, th.randn_like
        policy.choice_noise, policy.parameter_noise = (
            HeldNoise(steps, draw, lambda: np.asarray(self._last_episode_starts)) if steps > 1 else None
            for steps, draw in zip(self._noise_steps(), draws, strict=True)
        )
        try:
            completed = super().collect_rollouts(tape, callback, buffer, n_steps)
        finally:
            policy.choice_noise = policy.parameter_noise = None
        if completed:
            buffer.bootstraps[:] = buffer.rewards - np.array(tape.rewards, np.float32)
        return completed

    def _noise_steps(self) -> list[float]:
        usual = {"choice_noise_steps": choice_steps, "parameter_noise_steps": parameter_steps}
        settings = {name: getattr(self, name) for name in usual}
        steps = {
            name: self._scheduled(partial(usual[name], value, self._horizon) if isinstance(value, str) else value)
            for name, value in settings.items()
        }
        check_ranges(steps)
        return list(steps.values())

    def _update_info_buffer(self, infos: list[dict[str, Any]], dones: np.ndarray | None = None) -> None:
        super()._update_info_buffer(infos, dones)
        if self._own_rewards is not None and dones is not None:
            self._own_rewards.observe(infos, dones)

    def train(self) -> None:
        """Update the policy on the last rollout."""
        buffer = self.rollout_buffer
        self._split_log_probs()
        credit = self._credit(self._take_in_rollout())
        self.policy.set_training_mode(True)
        self._update_learning_rates()
        settings, update = self._current_settings(), self._make_update()

        epochs: list[list[Report]] = []
        within_kl = True
        with update.threads():
            update.begin(buffer, settings, credit)
            while within_kl and len(epochs) < self.n_epochs:
                epochs.append([])
                self._n_updates += 1
                for rows in buffer.minibatch_indices(self.batch_size):
                    report = Report._make(update.evaluate(rows))
                    epochs[-1].append(report)
                    if not (within_kl := self._within_target_kl(report, epoch=len(epochs) - 1)):
                        break
                    if not update.step():
                        raise self._diverged()
        means = Report(*np.mean([report for epoch in epochs for report in epoch], 0).tolist())
        if self.ent_coef_discrete == "auto":
            self._steer_entropy(means.entropy_discrete)
        self._log_update(means, epochs[-1], settings)
        rewards = buffer.rewards - buffer.bootstraps
        if self.bootstrap_time_outs == "auto":
            self._clock.check_values(buffer.values, rewards, buffer.bootstraps, self.gamma)
        self._measure_horizon(rewards, buffer.episode_starts)

    def _take_in_rollout(self) -> Streams:
        """Charge for its costs, take its luck out, and add it to the running statistics."""
        buffer = self.rollout_buffer
        rewards = buffer.rewards - buffer.bootstraps
        if (limited := self._limit_rewards(rewards)) is not rewards and self._own_rewards is None:
            buffer.penalize(rewards - limited)
        if self._multipliers is not None and self._multipliers.has_new_steps:
            buffer.penalize(self._penalties(limited))
        streams, own_rewards, self._own_rewards = Streams.of(buffer), self._own_rewards, None
        if own_rewards is not None:
            streams = own_rewards.streams(buffer, self._stream_values, self._last_obs, self._last_episode_starts)
        if self._shared_seeds is not None:
            luck = self._shared_seeds.luck(streams.advantages, buffer.episode_starts)
            streams = Streams(streams.advantages - luck, streams.values, streams.returns - CRITICS_LUCK * luck)
            buffer.advantages[:] = streams.advantages.sum(2)
            self.logger.record("train/luck_share", self._shared_seeds.luck_share)
        self._take_in(merge_steps(buffer.observations))
        for head, own in self.policy.value_heads():
            if isinstance(head, ValueHead):
                head.rescale(streams.returns[..., own], RETURN_STATISTICS_SHARE)
        if self._summary is not None:
            actions = CompactActions(merge_steps(buffer.choices), merge_steps(buffer.parameters))
            self._summary.add_actions(actions, self._current_progress_remaining)
        return streams

    def _stream_values(self, observations: Any) -> np.ndarray:
        if self._obstacle() is None:
            return self._collector().critic.streams(observations)
        with th.no_grad():
            return self.policy.stream_values(obs_as_tensor(observations, self.device)).cpu().numpy()

    def _credit(self, streams: Streams) -> Credit:
        is_team = self.action_space.layout.entities.is_team
        altruism = 0.0 if is_team else min((1 - self._current_progress_remaining) / HINTED_SHARE, 1.0) ** 2
        return Credit.of(self.policy, self.rollout_buffer, streams, self.separate_clipping, altruism)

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

    def _update_learning_rates(self) -> None:
        self._update_learning_rate(self.policy.optimizer)
        rate = self._scheduled(self.lr_schedule if self.critic_learning_rate is None else self.critic_learning_rate)
        self.logger.record("train/critic_learning_rate", rate)
        for group in self.policy.optimizer.param_groups:
            group["lr"] = rate if group.get("is_critic") else group["lr"] * self._actor_rate_share()

    def _current_settings(self) -> Settings:
        def entropy_weight(setting: Any) -> float:
            setting = self.ent_coef if setting is None else setting
            return (
                self._steered_ent_coef + self._scheduled(self.ent_coef_offset)
                if setting == "auto"
                else self._scheduled(setting)
            )

        return Settings(
            clip_range=self._scheduled(self.clip_range),
            clip_range_vf=None if self.clip_range_vf is None else self._scheduled(self.clip_range_vf),
            ent_coef_discrete=entropy_weight(self.ent_coef_discrete),
            # Held noise counts once for each step that it lasts, so its entropy bonus is scaled alike
            ent_coef_continuous=entropy_weight(self.ent_coef_continuous) * self._noise_steps()[1],
            vf_coef=float(self.vf_coef),
            max_grad_norm=float(self.max_grad_norm),
            normalize_advantage=self.normalize_advantage,
            bounds_coef=float(self.bounds_coef),
            kl_coef=None if self.kl_coef is None else self._scheduled(self.kl_coef),
        )

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_shared_seeds", "_own_rewards", "_seeds_every_episode"]

    def _steer_entropy(self, current: float) -> None:
        usual = entropy.PRETRAINED_TARGET if self._pretrained else entropy.DEFAULT_TARGET
        target: Any = usual if self.target_entropy_discrete == "auto" else self.target_entropy_discrete
        greatest = entropy.greatest_entropy(self.rollout_buffer)
        self._steered_ent_coef = entropy.steer(self._steered_ent_coef, current, greatest, self._scheduled(target))

    def _start_from_teacher(self) -> None:
        super()._start_from_teacher()
        self._steered_ent_coef = entropy.LOWEST
        if self.target_kl is None:  # a cloned policy is narrow, so the usual step would carry it far off
            self.target_kl = PRETRAINED_TARGET_KL

    def _within_target_kl(self, report: Report, epoch: int) -> bool:
        if self.target_kl is None or report.approx_kl <= 1.5 * self.target_kl:
            return True
        if self.verbose >= 1:
            print(f"Ending the update early, in epoch {epoch}: KL is {report.approx_kl:.3g}, past target_kl")
        return False

    def _log_update(self, means: Report, last_epoch: list[Report], settings: Settings) -> None:
        """Under SB3's names. As there, KL covers the last epoch, and loss the last minibatch."""
        buffer, layout, last = self.rollout_buffer, self.action_space.layout, last_epoch[-1]
        figures = means._asdict()
        figures |= {name: np.mean([getattr(each, name) for each in last_epoch]) for name in figures if "kl" in name}
        bonus = (
            settings.ent_coef_discrete * last.entropy_discrete + settings.ent_coef_continuous * last.entropy_continuous
        )
        figures["loss"] = last.policy_gradient_loss + settings.vf_coef * last.value_loss - bonus
        figures["entropy_loss"] = -means.entropy_discrete - means.entropy_continuous
        figures["explained_variance"] = explained_variance(buffer.values.ravel(), buffer.returns.ravel())
        if layout.routing.option_head_count.any():
            figures["std"] = self.policy.log_std.detach().exp().mean().item()
        for name in ("clip_range", "clip_range_vf", "ent_coef_discrete", "ent_coef_continuous"):
            if getattr(settings, name) is not None:
                figures[name] = getattr(settings, name)
        for name, value in figures.items():
            self.logger.record(f"train/{name}", float(value))
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        log_option_usage(self.logger, layout, merge_steps(buffer.choices))
