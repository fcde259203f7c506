"""Collecting a rollout. A step only samples an action; all that can wait is done once, for the whole rollout."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import torch as th
from stable_baselines3.common.callbacks import BaseCallback, CallbackList, ConvertCallback, ProgressBarCallback
from stable_baselines3.common.utils import obs_as_tensor
from stable_baselines3.common.vec_env import VecEnv

from sb3_hybrid.actions.masks import MASK_KEY
from sb3_hybrid.actions.routing import CompactActions
from sb3_hybrid.algorithms.ppo.fast.distribution import FastDistribution
from sb3_hybrid.algorithms.ppo.fast.network import ONE, FlatPolicy
from sb3_hybrid.buffers.rollout import HybridRolloutBuffer, merge_steps
from sb3_hybrid.distributions import LOG_SQRT_2PI
from sb3_hybrid.policies.on_policy import MEAN_LIMIT
from sb3_hybrid.tensor_layout import MASKED

if TYPE_CHECKING:
    from sb3_hybrid.algorithms.ppo.ppo import HybridPPO

NOISE_BLOCK = 16_384  # numbers drawn at a time
SCORING_BATCH = 512


class Actor:
    """Samples as ``HybridDistribution.draw`` does, for a fixed number of envs."""

    def __init__(self, network: FlatPolicy, n_envs: int, n_steps: int):
        self.network, self.layout, self.masks = network, network.policy.spaces.layout, network.policy.spaces.masks
        self.routing = routing = self.layout.routing
        self.n_options, self.std = routing.n_options, np.exp(network.log_std)
        self._inputs: np.ndarray | None = None
        self._envs = np.arange(n_envs)[:, None]
        # Seeded from NumPy's global generator, which SB3 seeds
        rng = np.random.default_rng(np.random.randint(2**31, size=4))
        self._gumbel = _in_blocks(
            lambda shape: -np.log(-np.log(rng.random(shape, np.float32) + 1e-20)), n_steps, n_envs, self.n_options
        )
        self._normal = _in_blocks(
            lambda shape: rng.standard_normal(shape, np.float32), n_steps, n_envs, routing.n_columns
        )

    def act(self, observations: Any) -> tuple[CompactActions, np.ndarray]:
        """Return the same unclipped actions in compact and in flat form."""
        self._inputs = self.network.inputs(observations, self._inputs)
        outputs = self.network.actor.forward(self._inputs.T).T
        logits = outputs[:, : self.n_options]
        if self.masks is not None:
            np.copyto(logits[:, : self.masks.size], MASKED, where=observations[MASK_KEY] == 0)
        choices = self.layout.best_options(logits + next(self._gumbel))
        if self.masks is not None:
            self.masks.check_playable(observations[MASK_KEY], choices)

        head, active = self.routing.heads(choices)
        noise = next(self._normal)
        means = MEAN_LIMIT * np.tanh(outputs[:, self.n_options :][self._envs, head] / MEAN_LIMIT)
        actions = CompactActions(choices, (means + self.std[head] * noise) * active)
        self._last = logits, choices, head, active, noise
        return actions, self.layout.expand(actions, self.routing.parameter_slots(head, active))

    def score_last(self) -> tuple[th.Tensor, th.Tensor]:
        """The values and log-probabilities of the last step."""
        assert self._inputs is not None
        logits, choices, head, active, noise = self._last
        first = self.routing.choice_first_option
        shifted = logits - np.maximum.reduceat(logits, first, 1)[:, self.routing.option_choice]
        discrete = shifted[self._envs, choices + first] - np.log(np.add.reduceat(np.exp(shifted), first, 1))
        continuous = -0.5 * noise**2 - self.network.log_std[head] - LOG_SQRT_2PI
        log_probs = (discrete * self.routing.active_choices(choices)).sum(1) + (continuous * active).sum(1)
        return th.from_numpy(self.network.critic.forward(self._inputs.T).T), th.from_numpy(log_probs)


def collect_rollouts(
    self: "HybridPPO", env: VecEnv, callback: BaseCallback, rollout_buffer: HybridRolloutBuffer, n_rollout_steps: int
) -> bool:
    """
    Fill the buffer as SB3's ``collect_rollouts`` does. Returns False if a callback stopped training.

    Callbacks read this function's locals, so they have SB3's names, ``self`` included.
    """
    self.policy.set_training_mode(False)
    rollout_buffer.reset()
    callback.on_rollout_start()
    network = FlatPolicy(self.policy)
    actor = Actor(network, env.num_envs, n_rollout_steps)
    observed = not _is_idle(callback)
    time_outs: dict[tuple[int, int], Any] = {}

    for n_steps in range(n_rollout_steps):
        last_obs: Any = self._last_obs
        compact, actions = actor.act(last_obs)
        clipped_actions = np.minimum(np.maximum(actions, -ONE), ONE)
        new_obs, rewards, dones, infos = env.step(clipped_actions)
        self.num_timesteps += env.num_envs

        if observed:
            obs_tensor = obs_as_tensor(last_obs, self.device)  # noqa: F841
            values, log_probs = actor.score_last()
            rollout_buffer.add_values(values, log_probs)
            callback.update_locals(locals())
        if not callback.on_step():
            return False

        self._update_info_buffer(infos, dones)
        for index in dones.nonzero()[0].tolist():
            info = infos[index]
            if info.get("TimeLimit.truncated", False) and info.get("terminal_observation") is not None:
                time_outs[n_steps, index] = info["terminal_observation"]
        rollout_buffer.add_step(last_obs, compact, rewards, self._last_episode_starts)  # type: ignore[arg-type]
        self._last_obs, self._last_episode_starts = new_obs, dones  # type: ignore[assignment]

    n_steps = n_rollout_steps
    _score_rollout(network, rollout_buffer)
    if time_outs:  # the episode would have gone on, so its last reward includes the value of where it stopped
        steps, envs = zip(*time_outs, strict=True)
        rollout_buffer.rewards[steps, envs] += self.gamma * _values(network, _stack(list(time_outs.values())))
    values = th.from_numpy(_values(network, new_obs)[:, None])
    rollout_buffer.compute_returns_and_advantage(values, dones)
    callback.update_locals(locals())
    callback.on_rollout_end()
    return True


def _is_idle(callback: BaseCallback) -> bool:
    """Whether nothing will look at the locals of a step."""
    if type(callback) is CallbackList:
        return all(map(_is_idle, callback.callbacks))
    return type(callback) is ProgressBarCallback or (type(callback) is ConvertCallback and callback.callback is None)


def _score_rollout(network: FlatPolicy, buffer: HybridRolloutBuffer) -> None:
    distribution = FastDistribution(network, buffer)
    values, discrete, continuous = map(
        merge_steps, (buffer.values, buffer.discrete_log_probs, buffer.continuous_log_probs)
    )
    for start in range(0, len(values), SCORING_BATCH):
        rows = np.arange(start, min(start + SCORING_BATCH, len(values)))
        values[rows], (discrete[rows], continuous[rows]), _ = distribution.forward(rows)
    np.add(buffer.discrete_log_probs, buffer.continuous_log_probs, buffer.log_probs)


def _values(network: FlatPolicy, observations: Any) -> np.ndarray:
    return network.critic.forward(network.inputs(observations).T)[0]


def _stack(observations: list[Any]) -> Any:
    if isinstance(observations[0], dict):
        return {key: _stack([observation[key] for observation in observations]) for key in observations[0]}
    return np.array(observations)


def _in_blocks(draw: Callable[[tuple[int, ...]], np.ndarray], n_steps: int, *shape: int) -> Iterator[np.ndarray]:
    """One array of noise a step, drawn many steps at a time."""
    steps = min(n_steps, 1 + NOISE_BLOCK // (shape[0] * shape[1]))
    while True:
        yield from draw((steps, *shape))
