"""Exporting a policy to ONNX."""

import warnings
from pathlib import Path
from urllib.parse import quote

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_hybrid.actions.wrappers.observations import OBSERVATION_KEY
from sb3_hybrid.agent.actions import HybridActions
from sb3_hybrid.agent.agent import Agent
from sb3_hybrid.agent.capture import Statistics, check_model, find_statistics, make_agent, policy_env
from sb3_hybrid.agent.dummy_inputs import usual_values
from sb3_hybrid.agent.inputs import Inputs
from sb3_hybrid.files.writing import PathLike, atomic_write
from sb3_hybrid.onnx.graph import AgentGraph, cpu_copy
from sb3_hybrid.policies.teams import policies_by_group
from sb3_hybrid.utils.extras import require

# A feature should have at least this many float32 values to one standard deviation
LEAST_RESOLUTION = 100


def export_onnx(
    model: BaseAlgorithm | Agent,
    path: PathLike,
    *,
    vec_normalize: Statistics = None,
    env: gym.Env | VecEnv | None = None,
    float32: bool = False,
    probabilities: bool = False,
) -> Path:
    """
    Write the deterministic policy as one ONNX file, and return its path.

    Inputs are the raw observation's leaves, and any masks, bounds and state. Outputs are the action's leaves, in layout
    order and native units. Before it is written, the graph is run with onnxruntime and compared with ``predict``.
    For a PettingZoo game, ``path`` becomes a folder with a file for each group of agents that share weights.

    :param model: An SB3 model on any device, or an agent from :func:`load_from_hub`.
    :param path: The file to write.
    :param vec_normalize: The ``VecNormalize`` that a reloaded model was trained with, or its file, or False if
        observations were not normalised. By default the model's own, else the env's.
    :param env: An env like the training env, which says what raw observations are. By default, the model's own.
        With neither, the inputs are the arrays of ``model.observation_space``.
    :param float32: Use no float64 anywhere, for runtimes that have none.
    :param probabilities: Add an output for each choice, with the probability of each of its options.
    """
    for module in "onnx", "onnxruntime", "onnxscript":
        require(module, "onnx")
    agent = _as_agent(model, vec_normalize, env)
    masked = isinstance(agent.actions, HybridActions) and agent.actions.constraints.masks is not None
    if masked and not hasattr(agent.policy, "spaces"):
        raise ValueError(f"{type(agent.policy).__name__} ignores this env's action masks. Train with HybridPolicy.")
    policy = cpu_copy(agent.policy)  # a GPU rounds differently from the runtime that checks the file
    if agent.roster is None:
        _write(Agent(policy, agent.inputs), path, float32, probabilities)
        return Path(path)
    if agent.inputs.steps:
        raise ValueError("VecNormalize and VecFrameStack mix a game's agents in one input. Train with normalize=True.")
    folder = Path(path).with_suffix("") if Path(path).suffix == ".onnx" else Path(path)
    for name, own in policies_by_group(policy).items():
        space = own.observation_space[OBSERVATION_KEY]
        file = folder / f"{quote(name, safe='')}.onnx"
        _write(Agent(own, Inputs(space, own.observation_space, own.action_space)), file, float32, probabilities)
    return folder


def _write(agent: Agent, path: PathLike, float32: bool, probabilities: bool) -> None:
    # These import the optional packages
    from sb3_hybrid.onnx.conversion import to_onnx
    from sb3_hybrid.onnx.verification import check_agreement

    if float32:
        _warn_of_lost_detail(agent)
    graph = AgentGraph(agent, float32, probabilities)
    content = to_onnx(graph)
    check_agreement(graph, content)
    with atomic_write(path) as file:
        file.write(content)


def _as_agent(model: BaseAlgorithm | Agent, vec_normalize: Statistics, env: gym.Env | VecEnv | None) -> Agent:
    if isinstance(model, Agent):
        if vec_normalize is not None or env is not None:
            raise ValueError("An agent from load_from_hub has its statistics and spaces. Omit vec_normalize and env.")
        return model
    check_model(model)
    wrapped = model.env if env is None else policy_env(env, model.policy)
    agent = make_agent(model, wrapped, find_statistics(model, vec_normalize, wrapped))
    discrete = any(
        isinstance(leaf.raw, spaces.Discrete | spaces.MultiDiscrete) for leaf in agent.inputs.leaves.values()
    )
    if wrapped is None and discrete and isinstance(agent.actions, HybridActions):
        warnings.warn(
            "This model has no env, so its discrete observations are taken to count from 0. "
            "If they have another start, pass env=.",
            stacklevel=3,
        )
    return agent


def _warn_of_lost_detail(agent: Agent) -> None:
    for key, leaf in agent.inputs.leaves.items():
        if leaf.raw.dtype == np.float64 and (usual := usual_values(agent, key)) is not None:
            mean, deviation = usual
            step = np.spacing(np.abs(mean).astype(np.float32))
            if ((deviation > 1e-12 * np.abs(mean)) & (deviation < LEAST_RESOLUTION * step)).any():
                warnings.warn(
                    f"A feature of {key!r} varies so little beside its mean that a float32 input blurs it, and the "
                    "file may act differently from the model. Subtract that offset in the env, or omit float32=True.",
                    stacklevel=4,
                )
