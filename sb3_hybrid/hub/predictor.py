"""Playing a model that is being shared, through the same preprocessing that whoever loads it will get."""

from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from sb3_hybrid.actions.constraints.masks import MASK_KEY
from sb3_hybrid.agent.actions import PlainActions
from sb3_hybrid.agent.agent import Agent, State, run_policy
from sb3_hybrid.agent.preprocessing import by_key


class Predictor:
    """
    SB3's ``predict`` for an agent, in an env that may be behind ``HybridActionWrapper`` already.

    :param env: It takes the policy's own actions, and has none of the wrappers whose work the agent does.
    :param cost_limits: The model's, so that an evaluation measures those costs.
    """

    def __init__(self, agent: Agent, env: VecEnv, cost_limits: dict[str, float] | None):
        self._agent, self.cost_limits = agent, cost_limits
        self.device = agent.policy.device
        if by_key(env.observation_space).keys() != by_key(agent.inputs.policy_space).keys():
            raise ValueError(
                f"The model takes observations in {agent.inputs.policy_space}, but the evaluation env gives "
                f"{env.observation_space}. It needs the same action masks and bounds as the training env."
            )
        self._takes_masks = isinstance(agent.actions, PlainActions) and bool(agent.actions.constraint_spaces)
        if self._takes_masks and not env.has_attr("action_masks"):
            raise ValueError("MaskablePPO needs an eval_env with action_masks(). Wrap it as the training env was.")

    def predict(
        self,
        observation: Any,
        state: State = None,
        episode_start: Any = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> tuple[np.ndarray, State]:
        constraints = by_key(observation)
        converted = {key: constraints.pop(key) for key in self._agent.inputs.leaves}
        if self._takes_masks:
            constraints[MASK_KEY] = np.asarray(action_masks)
        return run_policy(self._agent, converted, constraints, state, episode_start, deterministic)
