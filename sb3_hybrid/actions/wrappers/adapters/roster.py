"""Translates between a game's dicts by agent and the joint spaces of the one env that it becomes."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from sb3_hybrid.actions.constraints.masks import MASK_KEY, has_mask
from sb3_hybrid.actions.layout.entities import Kind
from sb3_hybrid.actions.layout.positional import looks_positional, positional_rules
from sb3_hybrid.actions.layout.schema import build_space, describe_space
from sb3_hybrid.actions.layout.tree import Tree, split_part
from sb3_hybrid.actions.wrappers.adapters.base import allows_any

# What the policy calls an observation that is one array
KEY = "observation"
#: What an env may declare about its actions by path, as an attribute or as an argument of a wrapper
DECLARATIONS = ("active_when", "drawn_after", "sums_to", "all_different")


def group_agents(pairs: Mapping[str, tuple[spaces.Space, spaces.Space]]) -> tuple[dict[str, Kind], int]:
    """
    Make a kind of entity of each group of agents with equal spaces.

    :param pairs: Each agent's observation space and action space.
    :return: The kinds, and how many numbers their rows and presence flags take in the joint observation.
    """
    groups: list[list[str]] = []
    for agent, own in pairs.items():
        if group := next((group for group in groups if pairs[group[0]] == own), None):
            group.append(agent)
        else:
            groups.append([agent])
    names = [_common_name(group) for group in groups]
    kinds, start = {}, 0
    for group, name in zip(groups, names, strict=True):
        name, space = name if names.count(name) == 1 else group[0], pairs[group[0]][0]
        stop = start + len(group) * _width(space)
        kinds[name] = Kind(
            observation=[f"{KEY}[{start}:{stop}]"] * (stop > start),
            count=len(group),
            present=f"{KEY}[{stop}:{stop + len(group)}]",
            reward=f"{name}_rewards",
            agents=group,
            agent_space=describe_space(space),
        )
        start = stop + len(group)
    return dict(sorted(kinds.items())), start


def _common_name(agents: list[str]) -> str:
    stems = {agent.rstrip("0123456789").rstrip("_- ") for agent in agents}
    return (stems.pop() if len(stems) == 1 else "") or "agent"


def without_mask(space: Any) -> Any:
    return spaces.Dict([item for item in space.items() if item[0] != MASK_KEY]) if has_mask(space) else space


def _width(space: spaces.Space) -> int:
    return spaces.flatdim(without_mask(space))


class Seat(NamedTuple):
    """Where an agent's numbers and its presence flag are in the joint observation."""

    numbers: slice
    flag: int
    space: Any
    has_mask: bool


class Roster:
    """
    :param kinds: The result of :func:`group_agents`.
    :param tree: The joint action space, which is a Dict by agent.
    :param size: That of the joint observation.
    :param has_masks: Whether ``predict`` needs the agents' masks.
    """

    def __init__(self, kinds: Mapping[str, Kind], tree: Tree, size: int, has_masks: bool = False):
        self._tree, self._size, self._has_masks = tree, size, has_masks
        self.seats: dict[str, Seat] = {}
        self._owners = {name: kind.agents for name, kind in kinds.items()}
        for kind in kinds.values():
            space, flags = build_space(kind.agent_space), split_part(kind.present or "")[1]
            own, width = without_mask(space), _width(space)
            for row, agent in enumerate(kind.agents):
                start = flags.start - (kind.count - row) * width
                self.seats[agent] = Seat(slice(start, start + width), flags.start + row, own, has_mask(space))
                self._owners[agent] = [agent]
        self.observes_masks = any(seat.has_mask for seat in self.seats.values())

    @classmethod
    def of(cls, observation_space: Any, action_space: Any) -> "Roster | None":
        """The roster in a policy's spaces, if they are a game's."""
        layout = getattr(action_space, "layout", None)
        if layout is None or not layout.entities.is_team or not layout.entities.has_presence:
            return None
        has_masks = isinstance(observation_space[MASK_KEY], spaces.MultiBinary)
        return cls(layout.entities.kinds, layout.tree, observation_space[KEY].shape[0], has_masks)

    def pack(self, observations: Mapping[Any, Any]) -> np.ndarray:
        """The joint observation in which these agents are present."""
        joint = np.zeros(self._size, np.float32)
        for agent, observation in observations.items():
            if (seat := self.seats.get(str(agent))) is None:
                raise ValueError(f"{agent!r} is not among this game's possible_agents, {list(self.seats)[:20]}.")
            numbers, flag, space, _ = seat
            try:
                if numbers.stop > numbers.start:
                    flat = np.ravel(observation) if type(space) is spaces.Box else spaces.flatten(space, observation)
                    joint[numbers] = np.reshape(flat, numbers.stop - numbers.start)  # type: ignore[arg-type]
            except (LookupError, TypeError, ValueError) as error:
                raise ValueError(f"The observation of {agent!r} does not fit its space, {space}: {error}") from None
            joint[flag] = 1
        return joint

    def masks_in(self, observations: Mapping[Any, Any]) -> dict[str, Any]:
        return {str(agent): own[MASK_KEY] for agent, own in observations.items() if self.seats[str(agent)].has_mask}

    def split_waiting(self, masks: Mapping[str, Any]) -> tuple[dict[str, Any], set[str]]:
        """Masks that can be met, and the agents whose own allow nothing. Left one option, those learn nothing."""
        waiting = {agent for agent, mask in masks.items() if agent in self.seats and not allows_any(mask)}
        spaces_of = {agent: self._tree.nodes[agent].space for agent in waiting}
        stand_ins = {a: np.arange(s.n) == 0 if isinstance(s, spaces.Discrete) else None for a, s in spaces_of.items()}
        return {**masks, **stand_ins}, waiting

    def is_by_agent(self, observation: Any) -> bool:
        """Whether this is what the game gives, and not a joint observation."""
        return isinstance(observation, Mapping) and (KEY not in observation or KEY in self.seats)

    def predict(self, predict: Callable[..., Any], observations: Mapping[Any, Any], **answers: Any) -> dict[Any, Any]:
        """
        Return the actions of those of these agents that can act.

        :param predict: Gives the joint native action for a joint observation.
        :param answers: ``predict``'s ``action_masks`` and the like, as the game gives them.
        """
        joint, masks, waiting = self.pack(observations), answers.get("action_masks"), set[str]()
        if masks is None and self._has_masks and not self.observes_masks:
            raise ValueError(
                "This game has masks outside its observations, so predict needs them too: "
                f"action_masks={{agent: infos[agent][{MASK_KEY!r}] for agent in observations}}."
            )
        if self.observes_masks or isinstance(masks, Mapping):
            given = {str(key): mask for key, mask in (masks or {}).items()}
            answers["action_masks"], waiting = self.split_waiting(self.masks_in(observations) | given)
        actions = predict(joint, **{name: self.lift(name, given) for name, given in answers.items()})
        return {agent: actions[str(agent)] for agent in observations if str(agent) not in waiting}

    def lift(self, option: str, given: Any) -> Any:
        """
        Turn the paths of one agent's action, in a declaration or in a method's answer, into those of the joint action.

        A key is an agent, a group, or a path, which then stands for every agent that has it.
        """
        if _is_by_position(given):
            fitting = [agent for agent in self.seats if looks_positional(self._tree_of(agent))]
            given = dict.fromkeys(fitting or self.seats, given)
        if option == "all_different" and isinstance(given, str | list | tuple):
            return list(self.lift("", dict.fromkeys([given] if isinstance(given, str) else given)))
        if not isinstance(given, Mapping):
            return given
        lifted: dict[Any, Any] = {}
        for key, value in given.items():
            agents = self._owners.get(str(key))
            if agents is None or (self._having(key) and not self._is_nested(option, agents[0], value)):
                agents, value = self._having(key), {key: value}
                if not agents:  # it is a joint path already, or the layout will say what is wrong with it
                    lifted |= value
            for agent in agents:
                own = positional_rules(self._tree_of(agent)) if _is_by_position(value) else value
                for path, part in own.items() if isinstance(own, Mapping) else [("", own)]:
                    lifted[_join(agent, path)] = _lift_paths(option, agent, part)
        return lifted

    def _having(self, path: Any) -> list[str]:
        return [agent for agent in self.seats if _join(agent, str(path).partition("[")[0]) in self._tree.nodes]

    def _is_nested(self, option: str, agent: str, value: Any) -> bool:
        """Whether a key that names both agents and a path means the agents: its value has paths of their action."""
        if not isinstance(value, Mapping):
            return _is_by_position(value) or (option == "action_masks" and self._tree.nodes[agent].kind != "container")
        has_rules = option != "active_when" or all(isinstance(part, Mapping) for part in value.values())
        return has_rules and all(agent in self._having(path) for path in value)

    def _tree_of(self, agent: str) -> Tree:
        return Tree(self._tree.nodes[agent].space, integer_bits=False)


def _is_by_position(value: Any) -> bool:
    return isinstance(value, str) and value == "by_position"


def _join(agent: str, path: Any) -> str:
    return f"{agent}{path}" if path == "" or str(path).startswith("[") else f"{agent}.{path}"


def _lift_paths(option: str, agent: str, value: Any) -> Any:
    """These two options name other paths in their values."""
    if option == "active_when" and isinstance(value, Mapping):
        return {_join(agent, path): options for path, options in value.items()}
    if option == "drawn_after":
        return [_join(agent, path) for path in (value if isinstance(value, list | tuple) else [value])]
    return value
