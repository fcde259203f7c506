"""A PettingZoo game as one Gymnasium env, whose entities are its agents."""

import contextlib
from collections.abc import Callable, Mapping
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space

from sb3_hybrid.actions.constraints.constraints import QUESTIONS
from sb3_hybrid.actions.constraints.masks import MASK_KEY, has_mask
from sb3_hybrid.actions.layout.entities import describe_kinds
from sb3_hybrid.actions.layout.tree import Tree
from sb3_hybrid.actions.wrappers.adapters.base import AdaptedEnv
from sb3_hybrid.actions.wrappers.adapters.roster import DECLARATIONS, Roster, group_agents
from sb3_hybrid.utils.infos import LOWEST_KEY, SUCCESS_KEYS, cells


class Game(AdaptedEnv):
    """
    A step is a step of the game, and the reward and the numbers in ``info`` are sums over the agents.

    The observation is one array: each agent's flattened observation, flags for those in the game, and its ``state()``.
    The action is a dict by agent. An agent whose mask allows nothing is waiting for its turn, and is sent none.

    :param game: A ``ParallelEnv``. It is reset here, which shows whether it has a state, and masks in its infos.
    """

    _withheld = QUESTIONS

    def __init__(self, game: Any):
        self.adapted, self.metadata = game, {"render_modes": []} | dict(getattr(game, "metadata", {}))
        self.render_mode = getattr(game, "render_mode", None)
        pairs = _spaces_by_agent(game)
        self._kinds, self._state_start = group_agents(pairs)
        self.entities = describe_kinds(self._kinds)
        self._rows = {
            agent: (str(kind.reward), row) for kind in self._kinds.values() for row, agent in enumerate(kind.agents)
        }
        self.action_space = spaces.Dict([(agent, action_space) for agent, (_, action_space) in pairs.items()])

        infos = game.reset()[1]
        self._state = np.zeros(0)
        with contextlib.suppress(NotImplementedError):
            if callable(getattr(game.unwrapped, "state", None)):  # some keep data under this name
                self._state = self._read_state()
        self.observation_space = spaces.Box(-np.inf, np.inf, (self._state_start + len(self._state),))
        self.game_roster = Roster(self._kinds, Tree(self.action_space), self.observation_space.shape[0])
        for option in DECLARATIONS:
            setattr(self, option, self.game_roster.lift(option, self._own(option)))
        for question in (name for name in QUESTIONS if callable(self._own(name))):
            setattr(self, question, partial(self._ask, question))
        in_infos = any(MASK_KEY in info for info in infos.values() if isinstance(info, Mapping))
        if in_infos or any(has_mask(observation_space) for observation_space, _ in pairs.values()):
            self.action_masks = self._given_masks

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        observations, infos = self.adapted.reset(seed=seed, **({} if options is None else {"options": options}))
        self._latest: dict[str, dict[Any, Any]] = {}
        return self._observe(observations, infos, self.adapted.agents), self._summarize(infos)

    def step(self, action: Mapping[str, Any]) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        observations, rewards, terminated, truncated, infos = self.adapted.step(
            {agent: action[str(agent)] for agent in self.acting}
        )
        playing = [agent for agent in self.adapted.agents if not (terminated.get(agent) or truncated.get(agent))]
        # Those that a time limit stopped stay in the last observation, whose value is then theirs
        stopped = [agent for agent in observations if truncated.get(agent) and not terminated.get(agent)]
        info = self._summarize(infos) | {str(kind.reward): np.zeros(kind.count) for kind in self._kinds.values()}
        for agent, reward in rewards.items():
            key, row = self._rows[str(agent)]
            info[key][row] = reward
        observation = self._observe(observations, infos, playing or stopped, is_over=not playing)
        return observation, float(sum(rewards.values())), not (playing or stopped), not playing and bool(stopped), info

    def ask_rule(self, rule: Callable[[Any, Any], Any], observation: Any) -> dict[str, Any]:
        """The joint action for what ``rule(game, observations)`` returns."""
        actions = rule(self.adapted.unwrapped, dict(self.observations))
        if not isinstance(actions, Mapping) or not actions.keys() >= set(self.acting):
            raise ValueError(f"The rule returned {actions!r}. Return a dict with an action for each agent.")
        given = {str(agent): actions[agent] for agent in self.acting}
        return {agent: given[agent] if agent in given else _first(space) for agent, space in self.action_space.items()}  # type: ignore[attr-defined]

    def render(self) -> Any:
        return self.adapted.render()

    def _own(self, name: str) -> Any:
        return getattr(self.adapted, name, getattr(self.adapted.unwrapped, name, None))

    def _ask(self, question: str) -> Any:
        return self.game_roster.lift(question, self._own(question)())

    def _given_masks(self) -> dict[str, Any]:
        return self._masks

    def _read_state(self) -> np.ndarray:
        space = self._own("state_space")
        return np.ravel(self.adapted.state() if space is None else spaces.flatten(space, self.adapted.state()))  # type: ignore[arg-type]

    def _observe(self, observations: Any, infos: Any, agents: list[Any], is_over: bool = False) -> np.ndarray:
        if missing := [agent for agent in agents if agent not in observations]:
            raise ValueError(f"{self} gave no observation for {missing}, which are among its agents.")
        self.observations = {agent: observations[agent] for agent in agents}
        joint = self.game_roster.pack(self.observations)
        masks = {str(agent): infos[agent][MASK_KEY] for agent in agents if MASK_KEY in infos.get(agent, ())}
        self._masks, waiting = self.game_roster.split_waiting(masks | self.game_roster.masks_in(self.observations))
        self.acting = [agent for agent in agents if str(agent) not in waiting]
        if not self.acting and not is_over:
            raise ValueError(f"In {self}, no agent's {MASK_KEY!r} allows anything. Allow an option, or end the game.")
        if self._masks and not hasattr(self, "action_masks"):
            raise ValueError(f"{self} has an {MASK_KEY!r} in the infos of a step. Give one in those of reset() too.")
        if len(self._state):
            with contextlib.suppress(Exception) if is_over else contextlib.nullcontext():
                self._state = self._read_state()  # which a game that is over may not have
            joint[self._state_start :] = self._state
        return joint

    def _summarize(self, infos: Mapping[Any, Any]) -> dict[str, Any]:
        """Each number's sum, and its lowest among the agents' latest. That says whether all have raised a flag."""
        sums: dict[Any, Any] = {}
        for agent, info in infos.items():
            for key, own in info.items() if str(agent) in self._rows else ():
                for name, value in cells(key, own) if key != MASK_KEY else ():
                    if isinstance(value, Real):
                        sums[name] = sums.get(name, 0) + value
                        self._latest.setdefault(name, {})[agent] = value
        lowest = {name: min(values.values()) for name, values in self._latest.items()}
        flags = {key: lowest[key] >= 1 for key in SUCCESS_KEYS if key in lowest}
        return sums | flags | {"agents": dict(infos), LOWEST_KEY: lowest}


def _spaces_by_agent(game: Any) -> dict[str, tuple[spaces.Space, spaces.Space]]:
    if any(kind.__name__ == "AECEnv" for kind in type(game).__mro__):
        at_once = getattr(game, "metadata", {}).get("is_parallelizable")
        raise TypeError(
            f"In {game}, agents take turns (it is an AECEnv). Convert it with "
            f"pettingzoo.utils.{'aec_to_parallel' if at_once else 'turn_based_aec_to_parallel'}(env)."
        )
    if not getattr(game, "possible_agents", None):
        raise TypeError(f"{game} has no possible_agents. List there every agent that can join the game.")
    pairs = {str(agent): (game.observation_space(agent), game.action_space(agent)) for agent in game.possible_agents}
    for agent, (space, _) in pairs.items():
        parts = space.values() if isinstance(space, spaces.Dict) else [space]
        if not space.is_np_flattenable or any(map(is_image_space, parts)):
            raise TypeError(
                f"{agent!r} observes {space}, and a game's observations must be numbers of a fixed size. For images, "
                "make a vector env with supersuit.pettingzoo_env_to_vec_env_v1(game)."
            )
    return pairs


def _first(space: Any) -> Any:
    """What stands for the action of an agent that is not in the game."""
    if isinstance(space, spaces.Dict):
        return {key: _first(part) for key, part in space.items()}
    if isinstance(space, spaces.Tuple | spaces.OneOf):
        return tuple(map(_first, space.spaces)) if isinstance(space, spaces.Tuple) else (0, _first(space[0]))
    if isinstance(space, spaces.Box):
        return np.zeros(space.shape).clip(space.low, space.high).astype(space.dtype)
    return getattr(space, "start", np.zeros(space.shape, space.dtype))
