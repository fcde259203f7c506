"""A policy together with all it needs to act in a raw env."""

import threading
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import torch as th
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.policies import BasePolicy

from sb3_hybrid.actions import HybridActionSpace
from sb3_hybrid.actions.constraints.masks import MASK_KEY
from sb3_hybrid.actions.wrappers.adapters.roster import Roster
from sb3_hybrid.agent.actions import HybridActions, PlainActions
from sb3_hybrid.agent.inputs import Arrays, Inputs
from sb3_hybrid.evaluation.episodes.ranges import RangeWatch
from sb3_hybrid.fast.binding import Binding
from sb3_hybrid.policies.on_policy import HybridPolicy

State = tuple[np.ndarray, ...] | None

MAX_ENGINE_BATCH = 1024
_PREDICTING = threading.Lock()  # the engine has one workspace for each batch size


class Agent:
    """
    What :func:`load_from_hub` returns. It acts in the raw env, and needs none of the VecEnv wrappers of training.

    ``observation_space`` and ``action_space`` are the raw env's, and ``policy`` is the SB3 policy inside.
    """

    def __init__(self, policy: BasePolicy, inputs: Inputs):
        self.policy = policy
        self.inputs = inputs
        space = policy.action_space
        self.actions = (
            HybridActions(space, inputs.policy_space) if isinstance(space, HybridActionSpace) else PlainActions(policy)
        )
        self.observation_space = inputs.raw_space
        self.action_space = self.actions.space
        self._watch, self._binding = RangeWatch(inputs.ranges), Binding()
        self.roster = Roster.of(inputs.policy_space, space)

    def predict(
        self,
        observation: Any,
        state: State = None,
        episode_start: Any = None,
        deterministic: bool = False,
        action_masks: Any = None,
        action_bounds: Any = None,
        action_totals: Any = None,
    ) -> tuple[Any, State]:
        """
        Return a native action, or a sequence of them for a batch, and the next state.

        It warns, once, of an observation that is far outside the range met in training.

        :param observation: An observation of the raw env. In a batch, every leaf has one more axis, in front.
            For a PettingZoo game, a dict of any agents' observations, for which a dict of their actions is returned.
        :param state: With an LSTM or stacked frames, the state that the last call returned.
        :param episode_start: Whether each observation is the first of its episode, which resets the state.
        :param deterministic: Whether to take the policy's best action, rather than sample one.
        :param action_masks: What the env's ``action_masks()`` returns, or a list of those for a batch. By default,
            the observation's ``"action_mask"``.
        :param action_bounds: What the env's ``action_bounds()`` returns, or a list of those for a batch.
        :param action_totals: The same for ``action_totals()``.
        """
        answers = {"action_masks": action_masks, "action_bounds": action_bounds, "action_totals": action_totals}
        act = partial(self._act, state=state, episode_start=episode_start, deterministic=deterministic)
        if self.roster is not None and self.roster.is_by_agent(observation):
            if self.inputs.stack is not None:
                raise ValueError("This agent stacks the frames of a whole game. Stack each agent's with SuperSuit.")
            return self.roster.predict(lambda joint, **given: act(joint, given)[0], observation, **answers), None
        return act(observation, answers)

    def _act(
        self, observation: Any, answers: dict[str, Any], state: State, episode_start: Any, deterministic: bool
    ) -> tuple[Any, State]:
        raw, batched = self.inputs.read(observation)
        if self.roster is None:  # in a game, zeros stand for the agents that are left out
            self._watch.check(raw)
        size = _batch_size(raw) if batched else None
        is_carried = answers["action_masks"] is None and isinstance(observation, Mapping)
        carried = observation.get(MASK_KEY) if is_carried else None
        converted = self.inputs.convert(raw)
        constraints = self.actions.read_constraints(answers, converted, size, carried)
        if (output := self._on_engine(converted | constraints, size or 1, deterministic)) is None:
            output, state = run_policy(self, converted, constraints, state, episode_start, deterministic)
        actions = self.actions.decode(output, constraints)
        return actions if batched else actions[0], state

    def _on_engine(self, parts: Arrays, size: int, deterministic: bool) -> np.ndarray | None:
        """The flat actions, if the engine can act for this policy on these inputs as they are."""
        if type(self.policy) is not HybridPolicy or self.inputs.steps or size > MAX_ENGINE_BATCH:
            return None
        with _PREDICTING:
            if self._binding.check(self.policy) is not None:
                return None
            actor = self._binding.cached(_make_actor, self.policy, size)
            if not deterministic:
                actor.reseed()
            actor.act(self.inputs.assemble(parts), deterministic)
            return actor.draws.clipped.copy()

    def __repr__(self) -> str:
        return f"Agent({type(self.policy).__name__}, {self.observation_space} -> {self.action_space})"


def _make_actor(policy: HybridPolicy, n: int) -> Any:
    from sb3_hybrid.fast.actor import OnPolicyActor

    return OnPolicyActor(policy, n)


def run_policy(
    agent: Agent, converted: Arrays, constraints: Arrays, state: State, episode_start: Any, deterministic: bool
) -> tuple[np.ndarray, State]:
    """
    Return the policy's own actions for a batch of converted leaves, and the next state.

    A state holds the two arrays of an LSTM, if there is one, and then the stacked frames of each leaf.
    """
    policy, size = agent.policy, _batch_size(converted)
    starts = np.broadcast_to(np.asarray(False if episode_start is None else episode_start, bool), size).copy()
    n_lstm = 2 if isinstance(policy, RecurrentActorCriticPolicy) else 0
    memory = state[:n_lstm] if state and n_lstm else None
    parts, frames = _preprocess(agent.inputs, converted, state[n_lstm:] if state else None, starts)
    if isinstance(policy, MaskableActorCriticPolicy):
        output, _ = policy.predict(agent.inputs.assemble(parts), None, None, deterministic, constraints[MASK_KEY])
    else:
        output, memory = policy.predict(agent.inputs.assemble(parts | constraints), memory, starts, deterministic)
    return output, (*(memory or ()), *frames) or None


def _preprocess(
    inputs: Inputs, converted: Arrays, stacks: State, starts: np.ndarray
) -> tuple[Arrays, list[np.ndarray]]:
    if not inputs.steps:
        return converted, []
    frames = inputs.blank_frames(len(starts))
    if frames and stacks is not None:
        if [np.shape(each) for each in stacks] != [each.shape for each in frames.values()]:
            raise ValueError("The state does not fit this batch. Pass the state of the last call, or None to start.")
        for blank, stack in zip(frames.values(), stacks, strict=True):
            blank[~starts] = stack[~starts]
    tensors = ({key: th.from_numpy(array.copy()) for key, array in each.items()} for each in (converted, frames))
    parts, next_frames = inputs.preprocess(*tensors)
    return {key: part.numpy() for key, part in parts.items()}, [each.numpy() for each in next_frames.values()]


def _batch_size(leaves: Arrays) -> int:
    return len(next(iter(leaves.values())))
