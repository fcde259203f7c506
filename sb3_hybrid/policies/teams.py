"""Other ways to divide a game's policy: weights for each agent, and one group's actor as a policy of its own."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_hybrid.actions.constraints.constraints import Constraints
from sb3_hybrid.actions.constraints.masks import MASK_KEY, Masks
from sb3_hybrid.actions.layout.entities import Kind, describe_kinds
from sb3_hybrid.actions.layout.layout import Layout
from sb3_hybrid.actions.layout.schema import describe_space
from sb3_hybrid.actions.layout.tree import split_part
from sb3_hybrid.actions.space import HybridActionSpace
from sb3_hybrid.actions.wrappers.observations import OBSERVATION_KEY
from sb3_hybrid.policies.wiring import Place, head_places, number_places


def each_agent_apart(space: Any) -> HybridActionSpace:
    """The same actions, with each agent a kind of its own. The kinds' names sort in the order of the rows."""
    if not isinstance(space, HybridActionSpace) or not space.layout.entities.is_team:
        raise ValueError("share_weights=False is for PettingZoo games. For entities, declare 'identity': True instead.")
    kinds: dict[str, Kind] = {}
    for kind in space.layout.entities.kinds.values():
        for row, agent in enumerate(kind.agents):
            *observation, present = (_row_of(part, row, kind.count) for part in (*kind.observation, kind.present))
            kinds[f"{len(kinds):06}"] = replace(kind, observation=observation, present=present, count=1, agents=[agent])
    description = space.layout.description | {"entities": describe_kinds(kinds)}
    return HybridActionSpace.from_layout(Layout.from_description(description))


def _row_of(part: Any, row: int, count: int) -> str:
    key, numbers = split_part(part)
    width = (numbers.stop - numbers.start) // count
    return f"{key}[{numbers.start + row * width}:{numbers.start + (row + 1) * width}]"


def policies_by_group(policy: Any) -> dict[str, Any]:
    """For each group that shares weights, a policy from one agent's flattened observation to its action."""
    kinds = policy.spaces.layout.entities.kinds
    return {name if policy.share_weights else kind.agents[0]: _one_agent(policy, name) for name, kind in kinds.items()}


@th.no_grad()
def _one_agent(policy: Any, name: str) -> Any:
    layout, number = policy.spaces.layout, list(policy.spaces.layout.entities.kinds).index(name)
    observation_space, action_space = _own_spaces(policy.spaces.constraints, name)
    arguments = {"observation_space": observation_space, "action_space": action_space, "option_prior": None}
    with th.random.fork_rng(devices=[]):
        own = type(policy)(**policy._get_constructor_parameters() | arguments | {"share_weights": True})

    def among(places: Sequence[Place], own_places: Sequence[Place]) -> list[int]:
        """Where each of the agent's own places is among the game's."""
        found = {key: index for index, (rows, key) in enumerate(places) if rows == (layout.entities.first_row[name],)}
        return [found[key] for _, key in own_places]

    if own.spaces.layout.tree.n_parameters:
        heads = among(head_places(layout), head_places(own.spaces.layout))
        own.log_std[own.head_stds] = policy.log_std[policy.head_stds[heads]]
    if own.normalizer is not None:
        numbers = [number_places(each.observation_space, each.spaces.constraints) for each in (policy, own)]
        for key in own.normalizer.slices:
            statistics = policy.normalizer.statistics_of(key)[among(numbers[0][key], numbers[1][key])]
            for part in "centre", "resolution", "mean", "scale":
                theirs = policy.normalizer.get_buffer(part)[statistics]
                own.normalizer.get_buffer(part)[own.normalizer.statistics_of(key)] = theirs

    actor, own_actor = policy.mlp_extractor.policy_net, own.mlp_extractor.policy_net
    features = actor.wiring.rows[number][0].tolist()
    own_places = [own_actor.wiring.places[index] for index in own_actor.wiring.rows[0][0]]
    kept = [features.index(index) for index in among(actor.wiring.places, own_places)]
    # The other features say that the agent is in the game, so their effect is a constant
    constants = _features_when_present(policy)[features]
    constants[kept] = 0
    weights = actor.layers[number].state_dict()
    weights["0.shared.bias"] = weights["0.shared.bias"] + weights["0.own.weight"] @ constants
    weights["0.own.weight"] = weights["0.own.weight"][:, kept]
    own_actor.layers[0].load_state_dict(weights)
    heads_by_kinds = {group.kinds: (group.names, head) for group, head in zip(actor.groups, actor.heads, strict=True)}
    for group, own_head in zip(own_actor.groups, own_actor.heads, strict=True):
        names, head = heads_by_kinds.get((number,) * len(group.kinds), ((), None))
        if names == group.names:  # else these outputs are placeholders, as for an agent without parameters
            own_head.load_state_dict(head.state_dict())
    return own.eval()


def _own_spaces(constraints: Constraints, name: str) -> tuple[spaces.Dict, HybridActionSpace]:
    layout = constraints.layout
    kind, description = layout.entities.kinds[name], dict(layout.description)
    node = layout.tree.nodes[kind.agents[0]]

    def local(value: Any) -> Any:
        """Without the agent's name in the paths."""
        if isinstance(value, dict) and "axis" not in value:
            return {local(key): local(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(local, value))
        return value.removeprefix(node.path).removeprefix(".") if isinstance(value, str) else value

    paths = {part.path for part in node.descendants()}
    for option in description.keys() & {"active_when", "drawn_after", "sums_to"}:
        description[option] = local({k: v for k, v in description[option].items() if k.partition("[")[0] in paths})
    different = description.get("all_different", [])
    description["all_different"] = [local(path) for path in different if path.partition("[")[0] in paths]
    description["space"] = describe_space(node.space)
    description["entities"] = describe_kinds({name: Kind(observation=[OBSERVATION_KEY], count=1, agents=[""])})
    own = Layout.from_description(description)
    is_masked = "action_masks" in constraints.questions and own.tree.n_visible
    masks = Masks(own, own.tree.n_visible) if is_masked else None
    bounds, totals = constraints.moving_bounds and own.tree.n_parameters, constraints.moving_totals and own.totals
    numbers = split_part(kind.observation[0])[1]
    observation = spaces.Box(-np.inf, np.inf, ((numbers.stop - numbers.start) // kind.count,))
    parts = {OBSERVATION_KEY: observation} | Constraints(own, masks, bool(bounds), bool(totals)).spaces
    return spaces.Dict(parts), HybridActionSpace.from_layout(own)


def _features_when_present(policy: Any) -> th.Tensor:
    """The features of a game in which every agent is present and may do anything."""
    observation = {key: np.ones((1, *space.shape), space.dtype) for key, space in policy.observation_space.items()}
    layout = policy.spaces.layout
    observation[MASK_KEY][:, layout.routing.choice_first_option[layout.entities.row_presence]] = 0
    features = policy._features(policy.obs_to_tensor(observation)[0])[0]
    return th.nn.functional.pad(features[0], (0, 1))
