"""The LSTM policy for sb3-contrib's RecurrentPPO."""

from typing import Any

import numpy as np
import torch as th
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from sb3_contrib.common.recurrent.type_aliases import RNNStates

from sb3_hybrid.distributions.hybrid import HybridDistribution
from sb3_hybrid.policies.base import Outputs
from sb3_hybrid.policies.on_policy import HybridHeadPolicy

LstmState = tuple[th.Tensor, ...]


class HybridLstmPolicy(HybridHeadPolicy, RecurrentActorCriticPolicy):  # type: ignore[misc]
    """
    :class:`HybridPolicy` with memory, for ``RecurrentPPO``.

    It takes the arguments of ``HybridPolicy`` and those of sb3-contrib's ``RecurrentActorCriticPolicy``.
    """

    def forward(  # type: ignore[override]
        self, obs: th.Tensor, lstm_states: RNNStates, episode_starts: th.Tensor, deterministic: bool = False
    ) -> tuple[th.Tensor, th.Tensor, th.Tensor, RNNStates]:
        distribution, values, lstm_states = self._unroll(obs, lstm_states, episode_starts)
        actions, log_prob = self._act(obs, distribution, deterministic)
        return actions, values, log_prob, lstm_states

    def get_distribution(  # type: ignore[override]
        self, obs: th.Tensor, lstm_states: Any, episode_starts: th.Tensor
    ) -> tuple[HybridDistribution, LstmState]:
        distribution, lstm_states = super().get_distribution(obs, lstm_states, episode_starts)
        return self._masked(distribution, obs), lstm_states

    def outputs(self, obs: Any, *memory: Any) -> Outputs:
        distribution = self.get_distribution(obs, *memory)[0]
        return Outputs(distribution.scores, distribution.mean, distribution.log_std)

    def value(self, obs: Any, *memory: Any) -> th.Tensor:
        state, starts = memory
        # predict() keeps only the actor's memory, so a critic with an LSTM of its own starts afresh
        return self.predict_values(obs, state, starts if self.lstm_critic is None else th.ones_like(starts)).flatten()

    def memory(self, state: Any, episode_start: Any) -> tuple[Any, ...]:
        blank = th.zeros(self.lstm_hidden_state_shape, device=self.device)
        state = (blank, blank) if state is None else tuple(th.as_tensor(part).to(blank) for part in state)
        return state, blank.new_full((1,), float(bool(np.any(episode_start))))

    def evaluate_actions(  # type: ignore[override]
        self, obs: th.Tensor, actions: th.Tensor, lstm_states: RNNStates, episode_starts: th.Tensor
    ) -> tuple[th.Tensor, th.Tensor, th.Tensor]:
        distribution, values, _ = self._unroll(obs, lstm_states, episode_starts)
        log_prob, entropy = self._score(distribution, actions)
        return values, log_prob.joint, entropy.joint

    def _predict(  # type: ignore[override]
        self, observation: th.Tensor, lstm_states: Any, episode_starts: th.Tensor, deterministic: bool = False
    ) -> tuple[th.Tensor, LstmState]:
        distribution, lstm_states = self.get_distribution(observation, lstm_states, episode_starts)
        return self._act(observation, distribution, deterministic)[0], lstm_states

    def _unroll(
        self, obs: th.Tensor, states: RNNStates, starts: th.Tensor
    ) -> tuple[HybridDistribution, th.Tensor, RNNStates]:
        actor_features, critic_features = self._features(obs)
        memory, actor_state = self._process_sequence(actor_features, states.pi, starts, self.lstm_actor)  # type: ignore[arg-type]
        if self.lstm_critic is not None:
            critic_input, critic_state = self._process_sequence(critic_features, states.vf, starts, self.lstm_critic)  # type: ignore[arg-type]
        else:
            critic_input = memory.detach() if self.critic is None else self.critic(critic_features)
            critic_state = actor_state
        return *self._heads(obs, memory, critic_input), RNNStates(actor_state, critic_state)  # type: ignore[arg-type]

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | {
            "lstm_hidden_size": self.lstm_actor.hidden_size,
            "n_lstm_layers": self.lstm_actor.num_layers,
            "shared_lstm": self.shared_lstm,
            "enable_critic_lstm": self.enable_critic_lstm,
            "lstm_kwargs": self.lstm_kwargs,
        }
