"""Games in which each agent is one env: PettingZoo's through SuperSuit, and Godot's."""

import copy
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from sb3_hybrid.actions.constraints.masks import MASK_KEY
from sb3_hybrid.actions.wrappers.adapters.base import AdaptedVecEnv, allows_any, stack, take_row
from sb3_hybrid.utils.infos import SB3_INFO_KEYS, SUCCESS_KEYS

Info = dict[str, Any]


class SuperSuitVecEnv(AdaptedVecEnv):
    """
    One of SuperSuit's vector envs as a complete SB3 VecEnv.

    SuperSuit's own SB3 class cannot be seeded or asked for attributes, reports time-outs as real endings, and writes
    the info of a reset over that of the last step.
    """

    def __init__(self, env: Any):
        self._games: list[_Game] = []  # none if they run in other processes
        self._overwritten: set[str] = set()  # the keys that a reset gives there
        super().__init__(self._with_own_games(env), env.observation_space, env.action_space)

    def _with_own_games(self, env: Any) -> Any:
        """A shallow copy of SuperSuit's layers, with a :class:`_Game` around each game."""
        if hasattr(env, "par_env"):
            env = copy.copy(env)
            env.par_env = _Game(env.par_env)
            self._games.append(env.par_env)
        elif hasattr(env, "vec_envs"):
            env = copy.copy(env)
            env.vec_envs = [self._with_own_games(each) for each in env.vec_envs]
        return env

    def reset(self) -> Any:
        observations = super().reset()
        if self._games:
            self.reset_infos = self._games_reset_infos()
        elif hasattr(self.env, "idx_starts"):
            self.reset_infos = self._workers_reset_infos()
        self._latest = list(self.reset_infos)
        return observations

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, infos = self._result(*self.env.step(self._actions))
        if dones.any():
            self.reset_infos = self._games_reset_infos() if self._games else [dict(info) for info in infos]
        for index, info in enumerate(infos):
            lost = self._overwritten if dones[index] else set()
            for key in lost:
                info.pop(key, None)
            # black_death has a dead agent play on, with zeros for an observation and an empty info
            seen = info.get("terminal_observation", take_row(observations, index))
            if info.keys() <= SB3_INFO_KEYS and isinstance(seen, np.ndarray) and not seen.any():
                kept = self._latest[index]
                info.update({key: kept[key] for key in kept.keys() & {*SUCCESS_KEYS, MASK_KEY} - lost})
            if MASK_KEY in info and not allows_any(info[MASK_KEY]):  # its action will be ignored, so allow any
                info[MASK_KEY] = {}
            self._latest[index] = self.reset_infos[index] if dones[index] else info
        return observations, rewards, dones, infos

    def _games_reset_infos(self) -> list[Info]:
        return [game.reset_infos.get(agent, {}) for game in self._games for agent in game.possible_agents]

    def _workers_reset_infos(self) -> list[Info]:
        """With ``num_cpus``, a reset returns a list of (index, info) for each process."""
        infos: list[Info] = [{} for _ in range(self.num_envs)]
        by_process: Any = self.reset_infos
        for start, pairs in zip(self.env.idx_starts, by_process, strict=False):
            for index, info in pairs:
                infos[start + index] = info
        keys = set().union(*infos)
        if lost := sorted(keys - self._overwritten - {MASK_KEY}):
            warnings.warn(
                f"With num_cpus, SuperSuit overwrites the last step's info with the reset's, so {lost} will be missing "
                "from the last step of each episode: success, metrics and costs that read them are incomplete. "
                "Leave these keys out of the info of reset(), or use num_cpus=0.",
                stacklevel=3,
            )
        self._overwritten |= keys
        return infos

    def get_images(self) -> Sequence[np.ndarray | None]:
        return [self.env.render()]

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        # active_when and its like are attributes of the game
        values = [getattr(game.unwrapped, attr_name, None) for game in self._games for _ in game.possible_agents]
        if values and values[0] is not None and not callable(values[0]):
            return [values[index] for index in self._get_indices(indices)]
        return super().get_attr(attr_name, indices)


class _Game:
    """A parallel game that keeps the infos of its reset, so that SuperSuit has none to merge into a step's."""

    def __init__(self, game: Any):
        self.game = game
        self.reset_infos: dict[Any, Info] = {}

    def reset(self, **kwargs: Any) -> tuple[Any, dict[Any, Info]]:
        observations, self.reset_infos = self.game.reset(**kwargs)
        return observations, {}

    def __getattr__(self, name: str) -> Any:
        return getattr(super().__getattribute__("game"), name)


class GodotVecEnv(AdaptedVecEnv):
    """
    Godot RL Agents' ``GodotEnv`` as an SB3 VecEnv.

    Godot's own SB3 class squeezes hybrid actions into a Box, and refuses a choice of more than two beside a number.
    """

    def __init__(self, env: Any):
        super().__init__(env, env.observation_space, env.action_space)

    def reset(self) -> Any:
        observations, self.reset_infos = self.env.reset()  # a game is seeded when it is launched
        return stack(self.observation_space, observations)

    def step_wait(self) -> VecEnvStepReturn:
        observations, *outcome = self.env.step(self._actions)
        return self._result(stack(self.observation_space, observations), *outcome)

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        own = {"render_mode": None, "unwrapped": self.env}  # a rule is called with `unwrapped`
        value = own[attr_name] if attr_name in own else getattr(self.env, attr_name)
        return [value for _ in self._get_indices(indices)]
