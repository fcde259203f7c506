"""Rebuilding a model that can be trained further from a repository, without unpickling anything."""

import io
import json
import warnings
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecNormalize, VecTransposeImage

from sb3_hybrid.actions.space import HybridActionSpace, require_hybrid
from sb3_hybrid.actions.wrappers.observations import OBSERVATION_KEY
from sb3_hybrid.agent import catalog
from sb3_hybrid.agent.agent import Agent
from sb3_hybrid.agent.capture import policy_env, without_preprocessing, wrapper_options
from sb3_hybrid.agent.description import ARCHIVE, DESCRIPTION, SavedAgent, blaming
from sb3_hybrid.agent.inputs import Inputs
from sb3_hybrid.agent.preprocessing import Normalize, Stack, by_key
from sb3_hybrid.agent.training import hyperparameters, read_hyperparameters, restore_variables
from sb3_hybrid.algorithms.base import HybridAlgorithm
from sb3_hybrid.files.writing import PathLike
from sb3_hybrid.hub.card import STATISTICS
from sb3_hybrid.hub.loading import open_repository
from sb3_hybrid.hub.privacy import PICKLE
from sb3_hybrid.hub.results import RESULTS
from sb3_hybrid.stepping.making import as_vec_env

MAX_ARCHIVE_DATA_BYTES = 2**26


@dataclass(frozen=True)
class RepositoryInfo:
    """
    How the model in a repository was trained. Whoever wrote the repository chose these values: never evaluate them.

    :param algorithm: The name of its class.
    :param policy: The alias of its policy.
    :param hyperparameters: The other arguments of its constructor, apart from ``policy_kwargs``.
    :param vec_normalize: The arguments of its ``VecNormalize``, if it had one.
    :param frame_stack: The number of frames of its ``VecFrameStack``, if it had one.
    :param wrapper: The arguments of ``HybridActionWrapper``, if it was given a wrapped env.
    :param revision: The commit that was read. None for a folder.
    :param read: Returns the content of one of ``files``.
    """

    algorithm: str
    policy: str
    env_id: str | None
    env_kwargs: dict[str, Any]
    hyperparameters: dict[str, Any]
    policy_kwargs: dict[str, Any]
    n_envs: int
    timesteps: int
    vec_normalize: dict[str, Any] | None
    frame_stack: int | None
    wrapper: dict[str, Any] | None
    files: tuple[str, ...]
    revision: str | None
    read: Callable[[str], bytes] = field(repr=False, compare=False)


def read_repository(
    repo_id_or_folder: PathLike, *, revision: str | None = None, token: str | None = None
) -> RepositoryInfo:
    """Say how the model in a repository was trained. The arguments are those of :func:`load_from_hub`."""
    return open_repository(repo_id_or_folder, revision, token, _unpack)[0]


def restore_model(
    repo_id_or_folder: PathLike,
    env: gym.Env | VecEnv,
    *,
    revision: str | None = None,
    token: str | None = None,
    device: th.device | str = "cpu",
    **hyperparameters: Any,
) -> BaseAlgorithm:
    """
    Rebuild the model in a repository, with its weights, statistics and step count. Nothing is unpickled.

    The optimisers' moments and the replay buffer start empty. The arguments that are not listed are those of
    :func:`load_from_hub`.

    :param env: The env to train in. It gets the wrappers that the model was trained behind: ``HybridActionWrapper``,
        ``VecNormalize`` (see ``model.get_vec_normalize_env()``) and ``VecFrameStack``.
    :param hyperparameters: Arguments of the algorithm, in place of the stored ones.
    """
    info, agent, training = open_repository(repo_id_or_folder, revision, token, _unpack)
    if missing := [name for name in training["left_out"] if name not in hyperparameters]:
        warnings.warn(
            f"{', '.join(missing)} could only be read by unpickling, so the algorithm's defaults are used. "
            "Set them yourself before training further.",
            stacklevel=2,
        )
    stored = {name: value for name, value in info.hyperparameters.items() if name not in training["left_to_preset"]}
    arguments = {"policy_kwargs": info.policy_kwargs, **stored, **hyperparameters}
    algorithm: Any = catalog.ALGORITHMS[info.algorithm]
    env = _training_env(env, info, agent, training)
    try:
        model = algorithm(info.policy, env, device=device, _init_setup_model=False, **arguments)
        if arguments.get("preset") is not None:  # today's may add to the networks that the weights are for
            model.policy_kwargs = dict(arguments["policy_kwargs"])
        model._setup_model()
    except MemoryError as error:
        raise ValueError(f"The model's buffer does not fit in memory ({error}). Set buffer_size or n_steps.") from None
    _check_spaces(model, agent)
    saved = agent.policy.action_space
    if isinstance(saved, HybridActionSpace) and saved.layout != require_hybrid(model.action_space, "The model").layout:
        model.action_space = saved  # the weights are for the encoding of an earlier format
        if isinstance(model, OffPolicyAlgorithm):
            model.replay_buffer = None
        model._setup_model()
    model.policy.load_state_dict(agent.policy.state_dict())
    model.num_timesteps = info.timesteps
    with blaming(DESCRIPTION):
        restore_variables(model, training)
    if isinstance(model, HybridAlgorithm):
        model.trained_with_vec_normalize = info.vec_normalize is not None
        shapes = {key: part.shape for key, part in by_key(model.observation_space).items()}
        ranges = {key: ends for key, ends in agent.inputs.ranges.items() if ends[0].shape == shapes[key]}
        model.observation_range = ranges or None
    return model


def _unpack(saved: SavedAgent, revision: str | None) -> tuple[RepositoryInfo, Agent, dict[str, Any]]:
    if saved.needs_code:
        raise ValueError(
            f"This model uses {saved.needs_code!r:.200}, so it cannot be rebuilt without unpickling. If you trust its "
            f"author, download {ARCHIVE} and open it with {saved.algorithm.__name__}.load."
        )
    agent, description = saved.build(), saved.description
    description = description | (_version_1_training(saved) if saved.version == 1 else {})
    with blaming(DESCRIPTION):
        training, space = description["training"], agent.policy.action_space
        training |= {name: [str(each) for each in training[name]] for name in ("left_out", "left_to_preset")}
        settings = read_hyperparameters(saved.algorithm, training["hyperparameters"])
        policy_kwargs = catalog.decode(description["policy"]["arguments"])
        policy_kwargs |= {name: settings.pop(name) for name in catalog.OPTIMIZER_ARGUMENTS if name in settings}
        if policy_kwargs.pop("use_sde", False):
            settings["use_sde"] = True
        wrapper = None
        if isinstance(space, HybridActionSpace) and not training["native_actions"]:
            wrapper = wrapper_options(space) | ({"masks": "info"} if description["env"].get("masks_in_info") else {})
        info = RepositoryInfo(
            algorithm=saved.algorithm.__name__,
            policy=description["policy"]["name"],
            env_id=description["env"]["id"],
            env_kwargs=dict(description["env"]["kwargs"]),
            hyperparameters=settings,
            policy_kwargs=policy_kwargs,
            n_envs=int(training["n_envs"]),
            timesteps=int(training["timesteps"]),
            vec_normalize=_vec_normalize_arguments(agent.inputs, training["vec_normalize"]),
            frame_stack=None if agent.inputs.stack is None else agent.inputs.stack.n_frames,
            wrapper=wrapper,
            files=tuple(saved.checksums),
            revision=revision,
            read=saved.read,
        )
    return info, agent, training


def _version_1_training(saved: SavedAgent) -> dict[str, Any]:
    """Version 1 describes no training. SB3's zip has most of it, as JSON between the pickles."""
    archive, results = saved.read(ARCHIVE), saved.read(RESULTS)
    with blaming(ARCHIVE), zipfile.ZipFile(io.BytesIO(archive)) as members, members.open("data") as member:
        data = json.loads(member.read(MAX_ARCHIVE_DATA_BYTES))
        settings = hyperparameters(saved.algorithm, data)
        plain = {name: value for name, value in settings.items() if not (isinstance(value, dict) and PICKLE in value)}
        # The statistics of the returns are in the pickle alone, and start afresh
        normalization = {"norm_reward": True, "clip_reward": 10.0, "gamma": data["gamma"], "epsilon": 1e-8}
        normalization |= {"count": data["num_timesteps"] or 1, "returns": {"mean": 0, "variance": 1, "count": 1e-4}}
        training = {
            "timesteps": data["num_timesteps"],
            "n_envs": data["n_envs"],
            "native_actions": data.get("_native_actions", False),
            "hyperparameters": plain,
            "left_out": [name for name in settings if name not in plain and not name.endswith("buffer_class")],
            "left_to_preset": [],
            "variables": {},
            "vec_normalize": normalization if STATISTICS in saved.checksums else None,
        }
    with blaming(RESULTS):
        return {"training": training, "env": {"id": json.loads(results)["env_id"], "kwargs": {}}}


def _vec_normalize_arguments(inputs: Inputs, stored: dict[str, Any] | None) -> dict[str, Any] | None:
    if stored is None:
        return None
    arguments: dict[str, Any] = {name: float(stored[name]) for name in ("clip_reward", "gamma", "epsilon")}
    arguments |= {"norm_obs": inputs.normalize is not None, "norm_reward": bool(stored["norm_reward"])}
    if inputs.normalize is not None:
        arguments |= {"clip_obs": inputs.normalize.clip, "epsilon": inputs.normalize.epsilon}
        if isinstance(inputs.policy_space, spaces.Dict):
            arguments["norm_obs_keys"] = list(inputs.normalize.moments)
    return arguments


def _training_env(env: gym.Env | VecEnv, info: RepositoryInfo, agent: Agent, training: dict[str, Any]) -> Any:
    """Put ``env`` behind the wrappers that the model was trained behind."""
    if isinstance(env, VecEnv):
        env = without_preprocessing(env)
    # Masks and bounds cannot go through VecFrameStack, so then they join the observation last
    if info.wrapper is not None and not (info.frame_stack and agent.actions.constraint_spaces):
        env = policy_env(env, agent.policy)
    if info.vec_normalize is not None or info.frame_stack is not None:
        env = _preprocessed(as_vec_env(env), info, agent, training)
    return env if info.wrapper is None else policy_env(env, agent.policy)


def _preprocessed(env: VecEnv, info: RepositoryInfo, agent: Agent, training: dict[str, Any]) -> VecEnv:
    if info.vec_normalize is not None and agent.inputs.normalize is None:
        env = _normalized(env, None, info.vec_normalize, training["vec_normalize"])
    for step in agent.inputs.steps:
        if isinstance(step, Normalize):
            env = _normalized(env, step, info.vec_normalize or {}, training["vec_normalize"])
        elif isinstance(step, Stack):
            is_dict = isinstance(env.observation_space, spaces.Dict)
            order = step.channels_order if is_dict else step.channels_order[OBSERVATION_KEY]
            env = VecFrameStack(env, step.n_frames, order)
        else:
            env = VecTransposeImage(env)
    return env


def _normalized(env: VecEnv, step: Normalize | None, arguments: dict[str, Any], stored: dict[str, Any]) -> VecNormalize:
    if step is not None and not step.fits({key: part.shape for key, part in by_key(env.observation_space).items()}):
        raise ValueError(f"The model's statistics do not fit {env.observation_space}. Pass an env like its own.")
    if not isinstance(env.observation_space, spaces.Dict):  # masks may join the observation further out
        arguments = arguments | {"norm_obs_keys": None}
    wrapper = VecNormalize(env, **arguments)
    with blaming(DESCRIPTION):
        returns = stored["returns"]
        wrapper.ret_rms.mean, wrapper.ret_rms.var = (np.array(float(returns[name])) for name in ("mean", "variance"))
        wrapper.ret_rms.count = float(returns["count"])
        for key, (mean, variance) in {}.items() if step is None else step.moments.items():
            running = by_key(wrapper.obs_rms)[key]
            running.mean, running.var, running.count = mean, variance, float(stored["count"])
    return wrapper


def _check_spaces(model: BaseAlgorithm, agent: Agent) -> None:
    for kind, found, expected in (
        ("observations", model.observation_space, agent.inputs.policy_space),
        ("actions", model.action_space, agent.policy.action_space),
    ):
        if found != expected:
            raise ValueError(
                f"The model was trained with {kind} in\n{expected}\nbut the env has them in\n{found}\n"
                "Pass an env like the one it was trained on."
            )
