"""Rebuilding a model that can be trained further from a repository, without unpickling anything."""

import io
import json
import warnings
import zipfile
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecNormalize, VecTransposeImage

from sb3_hybrid.actions.space import HybridActionSpace
from sb3_hybrid.actions.wrappers.observations import OBSERVATION_KEY
from sb3_hybrid.agent import catalog
from sb3_hybrid.agent.capture import policy_env, without_preprocessing, wrapper_options
from sb3_hybrid.agent.description import ARCHIVE, DESCRIPTION, SavedAgent, parsing
from sb3_hybrid.agent.inputs import Inputs
from sb3_hybrid.agent.preprocessing import Normalize, Stack, by_key
from sb3_hybrid.agent.training import hyperparameters, read_hyperparameters, restore_variables
from sb3_hybrid.algorithms.base import HybridAlgorithm
from sb3_hybrid.files.writing import PathLike
from sb3_hybrid.hub.card import RESULTS, STATISTICS
from sb3_hybrid.hub.loading import open_repository
from sb3_hybrid.hub.privacy import PICKLE
from sb3_hybrid.stepping.making import as_vec_env

MAX_ARCHIVE_DATA_BYTES = 2**26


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
    return open_repository(repo_id_or_folder, revision, token, SharedModel).restore(env, device, **hyperparameters)


class SharedModel:
    """How the model in a repository was trained. Whoever wrote the repository chose its values: never evaluate them."""

    def __init__(self, saved: SavedAgent):
        if saved.needs_code:
            raise ValueError(
                f"This model uses {saved.needs_code!r:.200}, so it cannot be rebuilt without unpickling. If you trust "
                f"its author, download {ARCHIVE} and open it with {saved.algorithm.__name__}.load."
            )
        self.saved, self.agent = saved, saved.build()
        description = saved.description | (_version_1_training(saved) if saved.version == 1 else {})
        inputs, space = self.agent.inputs, self.agent.policy.action_space
        with parsing(DESCRIPTION):
            training = self._training = description["training"]
            self.policy: str = description["policy"]["name"]
            self.env_id, self.env_kwargs = description["env"]["id"], dict(description["env"]["kwargs"])
            #: The names of the env's arguments and wrappers that could not be written out
            self.env_left_out = [str(name) for name in description["env"].get("left_out", ())]
            self.n_envs, self.timesteps = int(training["n_envs"]), int(training["timesteps"])
            self._left_out = [str(name) for name in training["left_out"]]
            self._arguments = _constructor_arguments(saved.algorithm, description)
            #: The arguments of ``VecNormalize``, ``VecFrameStack`` and ``HybridActionWrapper``, if it had them
            self.vec_normalize = _vec_normalize_arguments(inputs, training["vec_normalize"])
            self.frame_stack = None if inputs.stack is None else inputs.stack.n_frames
            self.wrapper = None
            if isinstance(space, HybridActionSpace) and not training["native_actions"]:
                masks = {"masks": "info"} if description["env"].get("masks_in_info") else {}
                self.wrapper = wrapper_options(space) | masks

    def restore(self, env: gym.Env | VecEnv, device: th.device | str = "cpu", **hyperparameters: Any) -> BaseAlgorithm:
        """See :func:`restore_model`."""
        if missing := [name for name in self._left_out if name not in hyperparameters]:
            warnings.warn(
                f"{', '.join(missing)} could only be read by unpickling, so the algorithm's defaults are used. "
                "Set them yourself before training further.",
                stacklevel=3,
            )
        model = self._build(self._training_env(env), device, self._arguments | hyperparameters)
        model.policy.load_state_dict(self.agent.policy.state_dict())
        model.num_timesteps = self.timesteps
        with parsing(DESCRIPTION):
            restore_variables(model, self._training)
        if isinstance(model, HybridAlgorithm):
            model.trained_with_vec_normalize = self.vec_normalize is not None
            shapes = {key: part.shape for key, part in by_key(model.observation_space).items()}
            ranges = {key: ends for key, ends in self.agent.inputs.ranges.items() if ends[0].shape == shapes[key]}
            model.observation_range = ranges or None
        return model

    def _build(self, env: gym.Env | VecEnv, device: th.device | str, arguments: dict[str, Any]) -> BaseAlgorithm:
        """An untrained model that the weights fit."""
        algorithm: Any = self.saved.algorithm
        observations, actions = self.agent.inputs.policy_space, self.agent.policy.action_space
        model = algorithm(self.policy, env, device=device, _init_setup_model=False, **arguments)
        if (model.observation_space, model.action_space) != (observations, actions):
            raise ValueError(
                f"The model was trained with observations and actions in\n{observations}\n{actions}\nbut the env has "
                f"them in\n{model.observation_space}\n{model.action_space}\nPass an env like the one it was trained on."
            )
        if isinstance(actions, HybridActionSpace) and actions.layout != model.action_space.layout:
            model.action_space = actions  # the weights are for the encoding of an earlier format
        if arguments.get("preset") is not None:  # today's may add to the networks that the weights are for
            model.policy_kwargs = dict(arguments["policy_kwargs"])
        try:
            model._setup_model()
        except MemoryError as error:
            raise ValueError(f"The buffer does not fit in memory ({error}). Set buffer_size or n_steps.") from None
        return model

    def _training_env(self, env: gym.Env | VecEnv) -> gym.Env | VecEnv:
        """Put ``env`` behind the wrappers that the model was trained behind."""
        if isinstance(env, VecEnv):
            env = without_preprocessing(env)
        # Masks and bounds cannot go through VecFrameStack, so then they join the observation last
        if self.wrapper is not None and not (self.frame_stack and self.agent.actions.constraint_spaces):
            env = policy_env(env, self.agent.policy)
        if self.vec_normalize is not None or self.frame_stack is not None:
            env = self._preprocessed(as_vec_env(env))
        return env if self.wrapper is None else policy_env(env, self.agent.policy)

    def _preprocessed(self, env: VecEnv) -> VecEnv:
        if self.vec_normalize is not None and self.agent.inputs.normalize is None:  # only rewards were normalised
            env = self._normalized(env, None)
        for step in self.agent.inputs.steps:
            if isinstance(step, Stack):
                is_dict = isinstance(env.observation_space, spaces.Dict)
                order = step.channels_order if is_dict else step.channels_order[OBSERVATION_KEY]
                env = VecFrameStack(env, step.n_frames, order)
            else:
                env = self._normalized(env, step) if isinstance(step, Normalize) else VecTransposeImage(env)
        return env

    def _normalized(self, env: VecEnv, step: Normalize | None) -> VecNormalize:
        if step and not step.fits({key: part.shape for key, part in by_key(env.observation_space).items()}):
            raise ValueError(f"The model's statistics do not fit {env.observation_space}. Pass an env like its own.")
        arguments = dict(self.vec_normalize or {})
        if not isinstance(env.observation_space, spaces.Dict):  # masks may join the observation further out
            arguments["norm_obs_keys"] = None
        wrapper, stored = VecNormalize(env, **arguments), self._training["vec_normalize"]
        with parsing(DESCRIPTION):
            returns, running = stored["returns"], wrapper.ret_rms
            running.mean, running.var = (np.array(float(returns[name])) for name in ("mean", "variance"))
            running.count = float(returns["count"])
            for key, (mean, variance) in step.moments.items() if step else ():
                running = by_key(wrapper.obs_rms)[key]
                running.mean, running.var, running.count = mean, variance, float(stored["count"])
        return wrapper


def _constructor_arguments(algorithm: type[BaseAlgorithm], description: dict[str, Any]) -> dict[str, Any]:
    training = description["training"]
    stored = read_hyperparameters(algorithm, training["hyperparameters"])
    arguments = {name: value for name, value in stored.items() if name not in training["left_to_preset"]}
    policy_kwargs = catalog.decode(description["policy"]["arguments"])
    policy_kwargs |= {name: arguments.pop(name) for name in catalog.OPTIMIZER_ARGUMENTS if name in arguments}
    if policy_kwargs.pop("use_sde", False):
        arguments["use_sde"] = True
    return arguments | {"policy_kwargs": policy_kwargs}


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


def _version_1_training(saved: SavedAgent) -> dict[str, Any]:
    """Version 1 describes no training. SB3's zip has most of it, as JSON between the pickles."""
    archive, results = saved.read(ARCHIVE), saved.read(RESULTS)
    with parsing(ARCHIVE), zipfile.ZipFile(io.BytesIO(archive)) as members, members.open("data") as member:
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
    with parsing(RESULTS):
        return {"training": training, "env": {"id": json.loads(results)["env_id"], "kwargs": {}}}
