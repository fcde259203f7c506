"""Asking a model what it would do, and how sure it is."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_hybrid.actions.layout.layout import Layout
from sb3_hybrid.actions.layout.routing import CompactActions
from sb3_hybrid.actions.wrappers.adapters.roster import Roster
from sb3_hybrid.actions.wrappers.inputs import ModelInputs
from sb3_hybrid.policies.base import ConstrainedPolicy

MAX_OPTIONS_SHOWN, MAX_PARAMETERS_SHOWN, MAX_CHOICES_SHOWN = 12, 8, 20
ANY = "(any)"


@dataclass(frozen=True, repr=False, eq=False)
class Explanation:
    """
    What :func:`explain` returns. Printed, it is a table of the options, with their parameters in native units.

    :param action: The native action that the model takes when it is deterministic.
    :param probabilities: For each choice, by path, the probability of each option, with masks applied. A follower's
        are given the action's leaders. An algorithm that does not sample its choices gives 1 to its pick.
    :param value: The discounted return that the critic expects, less any penalties for ``cost_limits``.
    """

    action: Any
    probabilities: dict[str, np.ndarray]
    value: float
    _rows: list[tuple[str, ...]] = field(default_factory=list)

    def __repr__(self) -> str:
        rows = [("", "choice", "option", "probability", "parameters"), *self._rows]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        return "\n".join([*lines, f"value: {self.value:.4g}"])


def explain(
    model: BaseAlgorithm,
    observation: Any,
    state: tuple[np.ndarray, ...] | None = None,
    episode_start: np.ndarray | None = None,
    deterministic: bool = True,
    action_masks: Any = None,
    action_bounds: Any = None,
    action_totals: Any = None,
) -> Explanation:
    """
    Return the action, each option's probability and parameters, and the value, for one observation.

    It takes the arguments of ``model.predict``, and always describes the deterministic action. For a game, it
    describes the agents that act.

    :param model: One of our algorithms, or a stock one with ``"HybridPolicy"`` or ``"HybridLstmPolicy"``.
    """
    policy: Any = getattr(model, "policy", None)
    if not isinstance(model, BaseAlgorithm) or not isinstance(policy, ConstrainedPolicy):
        raise TypeError(f'explain needs an SB3 model with "HybridPolicy" or "HybridLstmPolicy", not {model!r}.')
    answers = {"action_masks": action_masks, "action_bounds": action_bounds, "action_totals": action_totals}
    roster = Roster.of(model.observation_space, model.action_space)
    if roster is None or not roster.is_by_agent(observation):
        return _explain(model, observation, state, episode_start, answers)
    whole: list[Explanation] = []

    def predict(joint: Any, **lifted: Any) -> Any:
        whole.append(_explain(model, joint, state, episode_start, lifted, [*map(str, observation)]))
        return whole[0].action

    actions = roster.predict(predict, observation, **answers)
    probabilities = {path: own for path, own in whole[0].probabilities.items() if _is_of(path, [*map(str, actions)])}
    return replace(whole[0], action=actions, probabilities=probabilities)


def _is_of(path: str, agents: list[str] | None) -> bool:
    return agents is None or any(path == agent or path.startswith((f"{agent}.", f"{agent}[")) for agent in agents)


def _explain(
    model: Any, observation: Any, state: Any, episode_start: Any, answers: Any, agents: list[str] | None = None
) -> Explanation:
    policy = model.policy
    layout, space = policy.spaces.layout, policy.action_space
    inputs = getattr(model, "_inputs", None) or ModelInputs(layout, model.observation_space)
    policy.set_training_mode(False)
    obs: Any = policy.obs_to_tensor(inputs(observation, **answers))[0]
    if (size := len(next(iter(obs.values())) if isinstance(obs, dict) else obs)) != 1:
        raise ValueError(f"explain takes one observation, not a batch of {size}. Call it for each.")

    with th.no_grad():
        memory = policy.memory(state, episode_start)
        (scores, per_head, _), value = policy.outputs(obs, *memory), policy.value(obs, *memory)
        picked = scores.pick()
        policy.spaces.check_playable(obs, picked)
        probs = scores.log_probs(picked).exp()[0].cpu().numpy()
    choices = picked.cpu().numpy()
    if not policy.samples_choices:
        probs = np.isin(np.arange(len(probs)), choices + layout.routing.choice_first_option).astype(np.float32)
    limits = inputs.constraints.limits({key: obs[key].cpu().numpy() for key in inputs.constraints.spaces})
    means = per_head[0].cpu().numpy()
    return Explanation(
        action=space.build_actions(choices, _parameters(layout, choices, means, limits))[0],
        probabilities={
            choice.path: probs[layout.options_of(i)] for i, choice in enumerate(layout.tree.visible_choices)
        },
        value=_in_env_units(model, value.item()),
        _rows=[row for row in _table(layout, choices, probs, means, limits) if row[1] == ANY or _is_of(row[1], agents)],
    )


def _in_env_units(model: Any, value: float) -> float:
    if (layer := model.get_vec_normalize_env()) is not None:
        value = float(layer.unnormalize_reward(np.array(value)))
    return value * getattr(model, "reward_scale", 1.0)


def _parameters(layout: Layout, choices: np.ndarray, means: np.ndarray, limits: tuple[Any, Any]) -> np.ndarray:
    """All parameters in native units, when the choices are these."""
    head, active = layout.routing.heads(choices)
    return layout.decode_arrays(layout.expand(CompactActions(choices, means[head].clip(-1, 1) * active)), *limits)[1]


def _table(
    layout: Layout, choices: np.ndarray, probs: np.ndarray, means: np.ndarray, limits: tuple[Any, Any]
) -> list[tuple[str, ...]]:
    names = [
        (node.element_path(i) if node.size > 1 else node.path) or "(action)"
        for node in layout.tree.of_kind("parameter")
        for i in range(node.size)
    ]

    def listed(setting: np.ndarray, which: np.ndarray) -> str:
        try:
            values = _parameters(layout, setting, means, limits)[0]
        except ValueError:  # this option leaves a total out of reach
            return ""
        shown = np.flatnonzero(which & layout.active_parameters(setting)[0])
        cells = [f"{names[i]} = {values[i]:.4g}" for i in shown[:MAX_PARAMETERS_SHOWN]]
        return ", ".join(cells + ["..."] * (len(shown) > MAX_PARAMETERS_SHOWN))

    rows: list[tuple[str, ...]] = []
    free = np.ones(len(names), bool)
    for index, choice in enumerate(layout.tree.visible_choices[:MAX_CHOICES_SHOWN]):
        own, follows = probs[layout.options_of(index)], layout.parameters_following(index)
        free &= ~follows
        label = (choice.path or "(action)") + " (inactive)" * (not layout.active_choices(choices)[0, index])
        for option in sorted(np.argsort(-own, kind="stable")[:MAX_OPTIONS_SHOWN]):
            setting = choices.copy()
            setting[0, index] = option
            mark = "*" * int(option == choices[0, index])
            rows.append((mark, label, str(choice.start + option), f"{own[option]:.3f}", listed(setting, follows)))
    return rows + [("*", ANY, "", "", listed(choices, free))] * bool(free.any())
