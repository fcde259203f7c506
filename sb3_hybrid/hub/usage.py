"""The code in a model card, which loads the agent and plays an episode."""

import ast
import json
import keyword
from typing import Any

import gymnasium as gym
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from stable_baselines3.common.vec_env import VecEnv

from sb3_hybrid.actions.constraints.masks import MASK_KEY, has_mask
from sb3_hybrid.actions.wrappers.discovery import VecEnvReader
from sb3_hybrid.agent.agent import Agent
from sb3_hybrid.files.text import one_line
from sb3_hybrid.hub.privacy import without_paths

# An agent plays as well without these
_NEEDLESS_WRAPPERS = {"HybridActionWrapper", "Monitor", "RecordEpisodeStatistics", "RecordVideo"}


def find_spec(env: VecEnv) -> EnvSpec | None:
    """How the env was made, if ``gym.make`` made it."""
    return VecEnvReader(env).get("spec")


def describe_env(env_id: str | None, spec: EnvSpec | None) -> dict[str, Any]:
    """The env's id, and those of its arguments that JSON holds as they are."""
    registered = gym.registry.get(env_id or "")
    options = {} if registered is None else _env_options(registered, spec)
    return {"id": env_id, "kwargs": {name: value for name, value in options.items() if _is_json(value)}}


def usage_snippet(agent: Agent, source: str, description: dict[str, Any], spec: EnvSpec | None) -> str:
    """
    :param source: What to pass to ``load_from_hub``.
    :param description: The agent's description.
    :param spec: What the evaluation env was made from, with its arguments and wrappers.
    """
    imports, make = _make_env(description["env"]["id"], spec)
    needs_code, takes = bool(description["needs_code"]), agent.actions.constraint_spaces
    arguments, questions = "observation, state, deterministic=True", []
    if isinstance(takes.get(MASK_KEY), spaces.MultiBinary) and not has_mask(agent.observation_space):
        masks = (
            f'info["{MASK_KEY}"]' if description["env"]["masks_in_info"] else 'env.get_wrapper_attr("action_masks")()'
        )
        arguments += ", action_masks=masks"
        questions.append(f"    masks = {masks}")
    for name in (name for name in ("bounds", "totals") if f"action_{name}" in takes):
        arguments += f", action_{name}={name}"
        questions.append(f'    {name} = env.get_wrapper_attr("action_{name}")()')
    episode = [
        "observation, info = env.reset()",
        "state, done, total_reward = None, False, 0.0",
        "while not done:",
        *questions,
        f"    action, state = agent.predict({arguments})",
        "    observation, reward, terminated, truncated, info = env.step(action)",
        "    total_reward += reward",
        "    done = terminated or truncated",
    ]
    if agent.roster is not None:
        imports, make, episode = [], "make_game()  # build the PettingZoo game as in training", _game_lines(agent)
    lines = [
        *imports,
        "from sb3_hybrid import load_from_hub",
        "",
        f"agent = load_from_hub({source!r}{', trust_remote_code=True' * needs_code})",
        f"env = {make}",
        "",
        *episode,
        "print(total_reward)",
    ]
    return "\n".join(lines)


def _game_lines(agent: Any) -> list[str]:
    asked = {name: f"env.unwrapped.{name}()" for name in agent.actions.constraints.questions}
    if agent.roster.observes_masks:
        del asked["action_masks"]
    elif "action_masks" in asked:
        asked["action_masks"] = f'{{name: infos[name].get("{MASK_KEY}") for name in playing}}'
    arguments = "".join(f", {name}={answer}" for name, answer in asked.items())
    return [
        "observations, infos = env.reset()",
        "total_reward = 0.0",
        "while env.agents:",
        "    playing = {name: observations[name] for name in env.agents}",
        f"    actions, _ = agent.predict(playing, deterministic=True{arguments})",
        "    observations, rewards, terminated, truncated, infos = env.step(actions)",
        "    total_reward += sum(rewards.values())",
    ]


def _make_env(env_id: str | None, spec: EnvSpec | None) -> tuple[list[str], str]:
    """The imports and the expression that make the env, or a blank to fill in where that would be another env."""
    by_hand = "make_env()  # build the env as in training"
    registered = gym.registry.get(env_id or "")
    if registered is None:
        return [], by_hand
    if spec is not None:
        usual = _NEEDLESS_WRAPPERS | {wrapper.name for wrapper in registered.additional_wrappers}
        if wrappers := [wrapper.name for wrapper in spec.additional_wrappers if wrapper.name not in usual]:
            return [], f"{by_hand}, with {one_line(', '.join(wrappers))}"
    options = _env_options(registered, spec)
    if not all(_is_name(name) and _is_literal(value) for name, value in options.items()):
        return [], f"{by_hand}, with its own {one_line(', '.join(options))}"

    imports = ["import gymnasium as gym"]
    entry_point = registered.entry_point
    module = entry_point if isinstance(entry_point, str) else getattr(entry_point, "__module__", "")
    package = module.partition(":")[0].partition(".")[0]
    if _is_name(package) and package not in ("__main__", "gymnasium", "sb3_hybrid"):
        imports.append(f"import {package}  # registers the env")
    return imports, f"gym.make({', '.join([repr(env_id), *(f'{name}={value!r}' for name, value in options.items())])})"


def _env_options(registered: EnvSpec, spec: EnvSpec | None) -> dict[str, Any]:
    """The arguments of ``gym.make`` that differ from the registered ones."""
    if spec is None:
        return {}
    options = {
        name: value
        for name, value in spec.kwargs.items()
        if name != "render_mode" and (name not in registered.kwargs or repr(value) != repr(registered.kwargs[name]))
    }
    if spec.max_episode_steps not in (None, registered.max_episode_steps):
        options["max_episode_steps"] = spec.max_episode_steps
    return options


def _is_json(value: Any) -> bool:
    try:
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError):
        return False
    return _is_literal(value)


def _is_name(text: str) -> bool:
    return text.isidentifier() and not keyword.iskeyword(text)


def _is_literal(value: Any) -> bool:
    try:
        return bool(ast.literal_eval(repr(value)) == without_paths(value))
    except (ValueError, SyntaxError):
        return False
