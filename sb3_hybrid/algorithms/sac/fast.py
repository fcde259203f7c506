"""
HybridSAC's update without autograd, for one choice with few options and plain MLPs on the CPU.

It computes what ``HybridSAC._update`` does, from the same random numbers. On such networks most of torch's time goes
to the overhead of each small operation, which NumPy has far less of.
"""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch as th
from stable_baselines3.common.torch_layers import FlattenExtractor
from torch import nn

from sb3_hybrid.algorithms.sac.mlp import Mlp, adam_step
from sb3_hybrid.buffers.replay import HybridReplaySamples
from sb3_hybrid.distributions import LOG_SQRT_2PI
from sb3_hybrid.losses import MIN_TEMPERATURE
from sb3_hybrid.policies.actor import LOG_STD_RANGE, HybridActor
from sb3_hybrid.policies.candidates import perturb
from sb3_hybrid.policies.critic import HybridCritic
from sb3_hybrid.policies.off_policy import HybridSACPolicy

if TYPE_CHECKING:
    from sb3_hybrid.algorithms.sac.sac import HybridSAC

# Types must match exactly, since a subclass may compute anything
KNOWN_MODULES = {
    *(HybridSACPolicy, HybridActor, HybridCritic, FlattenExtractor),
    *(nn.Flatten, nn.Sequential, nn.Linear, nn.ReLU),
}
HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def obstacle(policy: HybridSACPolicy) -> str | None:
    """Why this policy needs autograd, or None."""
    if policy.spaces.layout.routing.n_choices > 1:
        return "the action space has several choices"
    if policy.critic.sparse:
        return "the options are many"
    for name, module in policy.named_modules(prefix="policy"):
        if type(module) not in KNOWN_MODULES:
            return f"{name} is a {type(module).__name__}"
        if any(vars(module)[hooks] for hooks in HOOKS):
            return f"{name} has a hook"
    for optimizer in (policy.actor.optimizer, policy.critic.optimizer):
        group, *others = optimizer.param_groups
        variant = group.get("amsgrad") or group.get("maximize") or group.get("weight_decay")
        if type(optimizer) is not th.optim.Adam or others or variant or not group["fused"]:
            return "an optimiser is not the default Adam"
        if optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks or "step" in vars(optimizer):
            return "an optimiser has a hook or a scheduler"
        if not all(weight.requires_grad and weight.is_cpu and weight.dtype == th.float32 for weight in group["params"]):
            return "the weights are not all trainable float32 on the CPU"
    return None


class _Draw(NamedTuple):
    """The policy on a batch: ``(batch, n_options)`` log-probabilities, and the rest ``(batch, n_heads)``."""

    log_probs: np.ndarray
    parameters: np.ndarray
    log_density: np.ndarray
    deviation: np.ndarray  # std · noise


class FastUpdate:
    """Updates a model's weights in place. It lasts for one call of ``train``."""

    def __init__(self, model: "HybridSAC"):
        self.model = model
        self.actor, self.critic, self.critic_target = Mlp(model.actor), Mlp(model.critic), Mlp(model.critic_target)
        self._target_weights = [weight.detach() for weight in model.critic_target.parameters()]
        self._critic_weights = [weight.detach() for weight in model.critic.parameters()]
        routing = model.action_space.layout.routing
        self.n_options, self.n_heads, self.n_columns = routing.n_options, routing.n_heads, routing.n_columns
        self.every_option = np.arange(self.n_options)[:, None]
        head, active = routing.heads(self.every_option)
        # Whether each option uses each head, and the column in which it then lies
        self.uses = np.zeros((self.n_options, self.n_heads), np.float32)
        self.uses[active.nonzero()[0], head[active]] = 1
        self.head_column = np.zeros(self.n_heads, np.int64)
        self.head_column[head[active]] = active.nonzero()[1]
        self.head_weight = self.uses.mean(0)
        self.input_scale = self.uses * np.float32(model.critic.parameter_gain)
        self.one_hot = np.eye(self.n_options, dtype=np.float32)

    def __call__(self, batch: HybridReplaySamples) -> None:
        model = self.model
        features = self._features(batch.observations)
        self._update_critic(features, batch)
        if model._actor_is_due():
            self._update_actor(features)
        if model._targets_are_due():
            th._foreach_lerp_(self._target_weights, self._critic_weights, model.tau)

    def _update_critic(self, features: np.ndarray, batch: HybridReplaySamples) -> None:
        model, size = self.model, len(features)
        discounts = (1 - batch.dones.numpy()) * (model.gamma if batch.discounts is None else batch.discounts.numpy())
        next_values = self._next_values(self._features(batch.next_observations))
        targets = batch.rewards.numpy() + discounts * next_values[:, None]

        choices, parameters = (part.numpy() for part in batch.actions)
        errors = self.critic.forward(self._inputs(features, choices.T, parameters[:, self.head_column])) - targets
        self.critic.weight_gradients(errors * (2 / size))
        adam_step(model.critic.optimizer)
        model._figures["critic_loss"].append(float(np.vdot(errors, errors)) / size)

    def _next_values(self, features: np.ndarray) -> np.ndarray:
        model = self.model
        outputs = self.actor.forward(features)
        if model.exact_target:
            options = self.every_option
        else:
            options = perturb(th.from_numpy(outputs[:, : self.n_options].copy())).numpy().argmax(1)[None]
        draw = self._draw(outputs)
        values = self._combine(self.critic_target.forward(self._inputs(features, options, draw.parameters)))
        values = values.reshape(len(options), -1)
        if model.entropy_in_target:
            discrete, continuous = model.temperatures.values(model._current_progress_remaining)
            log_probs = discrete * draw.log_probs + continuous * (draw.log_density @ self.uses.T)
            values = values - log_probs[np.arange(len(features)), options]
        return (np.exp(draw.log_probs.T) * values).sum(0) if model.exact_target else values[0]

    def _update_actor(self, features: np.ndarray) -> None:
        model, (size, n_features) = self.model, features.shape
        discrete, continuous = model.temperatures.values(model._current_progress_remaining)
        draw = self._draw(self.actor.forward(features))
        each_critic = self.critic.forward(self._inputs(features, self.every_option, draw.parameters))
        values = self._combine(each_critic).reshape(self.n_options, size).T

        probs = np.exp(draw.log_probs)
        soft_values = values - discrete * draw.log_probs
        ideal = np.exp((values - values.max(1, keepdims=True)) / max(discrete, MIN_TEMPERATURE))
        blend = (probs + ideal / ideal.sum(1, keepdims=True)) / 2
        for_logits = blend * ((blend * soft_values).sum(1, keepdims=True) - soft_values)

        counted = each_critic == each_critic.min(0) if model.critic_reduction == "min" else np.ones_like(each_critic)
        for_values = counted / (-self.n_options * counted.sum(0, dtype=np.float32))
        for_inputs = self.critic.input_gradient(for_values, n_features + self.n_options).sum(0)
        for_parameters = (for_inputs.reshape(self.n_options, size, -1) * self.input_scale[:, None]).sum(0)
        # With a = tanh(u): da/du = 1 - a², and the log-density's slope in u is 2a
        entropy_weight = continuous * self.head_weight
        for_mean = for_parameters * (1 - draw.parameters**2) + 2 * entropy_weight * draw.parameters
        for_log_std = for_mean * draw.deviation - entropy_weight
        self.actor.weight_gradients(np.concatenate([for_logits, for_mean, for_log_std], 1) / size)
        adam_step(model.actor.optimizer)

        entropy = -float(np.vdot(probs, draw.log_probs)) / size
        parameter_entropy = -float((draw.log_density @ self.head_weight).sum()) / size
        model._adapt_temperatures(entropy, math.log(self.n_options), parameter_entropy, float(self.head_weight.sum()))
        gain = (
            float(np.vdot(probs, soft_values) + values.sum() / self.n_options) / size + continuous * parameter_entropy
        )
        model._figures["actor_loss"].append(-gain)

    def _features(self, obs: th.Tensor) -> np.ndarray:
        if obs.dtype != th.float32:  # one-hot codes and pixel scaling are left to SB3
            obs = self.model.policy.critic_features(obs, self.model.critic)
        return obs.numpy().reshape(len(obs), -1)

    def _draw(self, outputs: np.ndarray) -> _Draw:
        n, end = self.n_options, self.n_options + self.n_heads
        logits, mean, log_std = outputs[:, :n], outputs[:, n:end], outputs[:, end:].clip(*LOG_STD_RANGE)
        logits = logits - logits.max(1, keepdims=True)
        noise = th.randn(len(outputs), self.n_columns).numpy()[:, self.head_column]
        deviation = np.exp(log_std) * noise
        unbounded = mean + deviation
        size = np.abs(unbounded)
        stretch = 2 * (size + np.log1p(np.exp(-2 * size)))  # log 4 - log(1 - tanh²)
        log_density = stretch - 0.5 * noise**2 - log_std - (LOG_SQRT_2PI + math.log(4))
        log_probs = logits - np.log(np.exp(logits).sum(1, keepdims=True))
        return _Draw(log_probs, np.tanh(unbounded), log_density, deviation)

    def _inputs(self, features: np.ndarray, options: np.ndarray, per_head: np.ndarray) -> np.ndarray:
        """The critic's inputs for ``(n_candidates, batch or 1)`` options, as rows, one candidate after another."""
        size, n_features = features.shape
        first_head = n_features + self.n_options
        inputs = np.empty((len(options), size, first_head + self.n_heads), np.float32)
        inputs[..., :n_features] = features
        inputs[..., n_features:first_head] = self.one_hot[options]
        inputs[..., first_head:] = per_head * self.input_scale[options]
        return inputs.reshape(len(options) * size, -1)

    def _combine(self, values: np.ndarray) -> np.ndarray:
        return values.min(0) if self.model.critic_reduction == "min" else values.sum(0) / len(values)
