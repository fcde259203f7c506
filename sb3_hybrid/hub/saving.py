"""Saving a model as a repository, in a folder or on the Hub."""

import os
from pathlib import Path

import gymnasium as gym
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_hybrid.agent.capture import Statistics
from sb3_hybrid.evaluation.episodes.metrics import Metrics
from sb3_hybrid.evaluation.episodes.success import Success
from sb3_hybrid.files.writing import PathLike
from sb3_hybrid.hub.client import Upload
from sb3_hybrid.hub.folders import write_folder
from sb3_hybrid.hub.repository import ExtraFiles, build_repository


def save_for_hub(
    model: BaseAlgorithm,
    folder: PathLike,
    *,
    eval_env: gym.Env | VecEnv,
    vec_normalize: Statistics = None,
    env_id: str | None = None,
    n_eval_episodes: int = 50,
    deterministic: bool = True,
    seed: int | None = None,
    success: Success = None,
    success_at_any_step: bool = False,
    metrics: Metrics = None,
    description: str | None = None,
    training_record: PathLike | None = None,
    extra_files: ExtraFiles = None,
    repo_id: str | None = None,
) -> Path:
    """
    Evaluate a model, write the repository that :func:`push_to_hub` would upload, and return its folder.

    :param model: An SB3 model, with hybrid actions or not.
    :param folder: Where to write. An earlier save there is replaced; other files are never overwritten.
    :param eval_env: An env like the training env, raw or wrapped. With ``render_mode="rgb_array"`` there is a replay.
    :param vec_normalize: The ``VecNormalize`` that a reloaded model was trained with, or its file, or False if
        observations were not normalised. By default the model's own, else the env's.
    :param env_id: The env's name in the card. By default, the id that it was made from.
    :param n_eval_episodes: How many episodes the results come from.
    :param deterministic: As for :func:`evaluate`.
    :param seed: As for :func:`evaluate`.
    :param success: As for :func:`evaluate`.
    :param success_at_any_step: As for :func:`evaluate`.
    :param metrics: As for :func:`evaluate`. They go into the results and the card.
    :param description: Plain text for the card.
    :param training_record: A ``TrainingRecorder``'s ``training.json`` or its folder, for the training plot.
    :param extra_files: More files by their name in the repository, each as bytes or a path.
    :param repo_id: Where the folder will be uploaded, for the code in the card. By default that code loads ``"."``.
    """
    folder = Path(folder)
    files = build_repository(
        model,
        repo_id or ".",
        os.environ.get("HF_TOKEN"),  # not get_token(), which may prompt or use the network
        eval_env=eval_env,
        vec_normalize=vec_normalize,
        env_id=env_id,
        n_eval_episodes=n_eval_episodes,
        deterministic=deterministic,
        seed=seed,
        success=success,
        success_at_any_step=success_at_any_step,
        metrics=metrics,
        description=description,
        training_record=training_record,
        extra_files=extra_files,
    )
    write_folder(folder, files)
    return folder


def push_to_hub(
    model: BaseAlgorithm,
    repo_id: str,
    *,
    eval_env: gym.Env | VecEnv,
    private: bool | None = None,
    overwrite: bool = False,
    token: str | None = None,
    commit_message: str = "Upload an agent with sb3-hybrid",
    vec_normalize: Statistics = None,
    env_id: str | None = None,
    n_eval_episodes: int = 50,
    deterministic: bool = True,
    seed: int | None = None,
    success: Success = None,
    success_at_any_step: bool = False,
    metrics: Metrics = None,
    description: str | None = None,
    training_record: PathLike | None = None,
    extra_files: ExtraFiles = None,
) -> str:
    """
    Build a model's repository, upload it in one commit, and return its address.

    If that fails, a new repository is removed again, and one that existed is as it was.
    The arguments that are not listed are those of :func:`save_for_hub`.

    :param repo_id: ``"owner/name"``. It is created if need be.
    :param private: Whether a new repository is private. By default, its owner's setting decides. If true, an existing
        public one is refused.
    :param overwrite: Push even to a repository that holds something other than an earlier push.
    :param token: A token with write access. By default, the one from ``hf auth login`` or ``HF_TOKEN``.
    :param commit_message: The title of the commit.
    """
    upload = Upload(repo_id, private, overwrite, token)
    files = build_repository(
        model,
        repo_id,
        upload.token,
        eval_env=eval_env,
        vec_normalize=vec_normalize,
        env_id=env_id,
        n_eval_episodes=n_eval_episodes,
        deterministic=deterministic,
        seed=seed,
        success=success,
        success_at_any_step=success_at_any_step,
        metrics=metrics,
        description=description,
        training_record=training_record,
        extra_files=extra_files,
    )
    return upload.send(files, commit_message)
