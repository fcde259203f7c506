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


def describe_env(env: VecEnv, env_id: str | None) -> dict[str, Any]:
    """The env's id, the arguments that ``gym.make`` needs, and the names of what else it would take to make it."""
    spec: EnvSpec | None = VecEnvReader(env).get("spec")
    env_id = env_id or (None if spec is None else spec.id)
    if spec is None or (registered := gym.registry.get(env_id or "")) is None:
        return {"id": env_id, "kwargs": {}, "left_out": []}
    options = {
        name: value
        for name, value in spec.kwargs.items()
        if name != "render_mode" and (name not in registered.kwargs or repr(value) != repr(registered.kwargs[name]))
    }
    if spec.max_episode_steps not in (None, registered.max_episode_steps):
        options["max_episode_steps"] = spec.max_episode_steps
    kwargs = {name: value for name, value in options.items() if _is_name(name) and _is_literal(value)}
    usual = _NEEDLESS_WRAPPERS | {wrapper.name for wrapper in registered.additional_wrappers}
    wrappers = [wrapper.name for wrapper in spec.additional_wrappers if wrapper.name not in usual]
    return {"id": env_id, "kwargs": kwargs, "left_out": [*(name for name in options if name not in kwargs), *wrappers]}


def usage_snippet(agent: Agent, source: str, description: dict[str, Any]) -> str:
    """
    :param source: What to pass to ``load_from_hub``.
    :param description: The agent's description.
    """
    imports, make = _make_env(description["env"])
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


def _make_env(env: dict[str, Any]) -> tuple[list[str], str]:
    """The imports and the expression that make the env, or a blank to fill in where that would be another env."""
    if env["left_out"] or env["id"] not in gym.registry:
        hint = f", with its own {one_line(', '.join(env['left_out']))}" if env["left_out"] else ""
        return [], f"make_env()  # build the env as in training{hint}"
    imports, entry_point = ["import gymnasium as gym"], gym.registry[env["id"]].entry_point
    module = entry_point if isinstance(entry_point, str) else getattr(entry_point, "__module__", "")
    package = module.partition(":")[0].partition(".")[0]
    if _is_name(package) and package not in ("__main__", "gymnasium", "sb3_hybrid"):
        imports.append(f"import {package}  # registers the env")
    arguments = [repr(env["id"]), *(f"{name}={value!r}" for name, value in env["kwargs"].items())]
    return imports, f"gym.make({', '.join(arguments)})"


def _is_name(text: str) -> bool:
    return text.isidentifier() and not keyword.iskeyword(text)


def _is_literal(value: Any) -> bool:
    """Whether both JSON and Python's source hold it, and it names no local path."""
    try:
        json.dumps(value, allow_nan=False)
        return bool(ast.literal_eval(repr(value)) == without_paths(value))
    except (TypeError, ValueError, SyntaxError):
        return False
