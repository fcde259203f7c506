"""Saving a model as a repository, in a folder or on the Hub."""

import copy
import io
import json
import os
import pickle
import tempfile
import warnings
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_hybrid.agent.agent import Agent, run_policy
from sb3_hybrid.agent.capture import (
    Statistics,
    check_model,
    find_statistics,
    make_agent,
    masks_are_in_info,
    policy_env,
    without_preprocessing,
)
from sb3_hybrid.agent.description import (
    ARCHIVE,
    DESCRIPTION,
    WEIGHTS,
    DamagedFile,
    SavedAgent,
    describe,
    description_file,
    is_file_name,
    pack_weights,
)
from sb3_hybrid.agent.dummy_inputs import dummy_batch
from sb3_hybrid.agent.training import describe_training
from sb3_hybrid.evaluation import EpisodeStats, evaluate, plot_training
from sb3_hybrid.evaluation.episodes.metrics import MetricRule, Metrics, check_metrics
from sb3_hybrid.evaluation.episodes.statistics import finite_or_none
from sb3_hybrid.evaluation.episodes.success import Success
from sb3_hybrid.files import formats
from sb3_hybrid.files.writing import PathLike
from sb3_hybrid.hub import privacy
from sb3_hybrid.hub.card import CARD, PLOT, REPLAY, RESULTS, STATISTICS, write_card
from sb3_hybrid.hub.client import Upload
from sb3_hybrid.hub.folders import write_folder
from sb3_hybrid.hub.playing import Predictor, record_replay
from sb3_hybrid.hub.usage import describe_env, usage_snippet
from sb3_hybrid.utils.extras import require

OWN_FILES = (CARD, DESCRIPTION, WEIGHTS, ARCHIVE, STATISTICS, RESULTS, PLOT, REPLAY)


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
    extra_files: Mapping[str, bytes | PathLike] | None = None,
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
    for name, text in {"env_id": env_id, "description": description}.items():
        if not isinstance(text, str | None):
            raise TypeError(f"{name} must be a string, not {text!r}.")
    require("safetensors", "hub")
    check_model(model)
    metrics = check_metrics(metrics)
    env = policy_env(eval_env, model.policy)
    statistics = find_statistics(model, vec_normalize, env)
    agent = make_agent(model, env, statistics)
    described = describe(model, agent)
    if privacy.without_paths(described) != described:
        raise ValueError("A key of a space, or a policy argument, is a local path. Rename it.")
    described["env"] = describe_env(env, env_id) | {"masks_in_info": masks_are_in_info(env, model.policy)}
    described["training"] = privacy.without_paths(describe_training(model, statistics))

    # Whatever is quick to fail comes before the episodes
    files = _read_extra_files(extra_files or {})
    files |= {WEIGHTS: pack_weights(agent), ARCHIVE: _archive(model)}
    if statistics is not None:
        files[STATISTICS] = _pickle_statistics(statistics)
    _check_round_trip(agent, {**files, DESCRIPTION: description_file(described, files)})
    if training_record is not None:
        files[PLOT] = _plot(training_record, described["algorithm"])
    if described["needs_code"]:
        warnings.warn(
            f"This model uses custom code ({described['needs_code']}), so whoever loads it will need "
            "trust_remote_code=True, and any module that the code comes from.",
            stacklevel=2,
        )

    env = policy_env(without_preprocessing(env), model.policy)
    predictor = Predictor(agent, env, getattr(model, "cost_limits", None))
    measured = MetricRule(metrics, predictor)
    stats = evaluate(
        predictor,
        env,
        n_eval_episodes,
        deterministic=deterministic,
        seed=seed,
        success=success,
        success_at_any_step=success_at_any_step,
        metrics=metrics,
        warn=False,
    )
    if (replay := record_replay(predictor, env, deterministic)) is not None:
        files[REPLAY] = replay

    files[RESULTS] = _results(described, deterministic, stats, measured)
    snippet = usage_snippet(agent, repo_id or ".", described)
    files[CARD] = write_card(model, agent, described, stats, measured, deterministic, description, snippet, files)
    files[DESCRIPTION] = description_file(described, files)
    privacy.check_private(files, description, os.environ.get("HF_TOKEN"))  # get_token() may prompt or use the network
    write_folder(Path(folder), files)
    return Path(folder)


def push_to_hub(
    model: BaseAlgorithm,
    repo_id: str,
    *,
    eval_env: gym.Env | VecEnv,
    private: bool | None = None,
    overwrite: bool = False,
    token: str | None = None,
    commit_message: str = "Upload an agent with sb3-hybrid",
    **options: Any,
) -> str:
    """
    Upload the repository that :func:`save_for_hub` makes, in one commit, and return its address.

    If that fails, a new repository is removed again, and one that existed is as it was.

    :param repo_id: ``"owner/name"``. It is created if need be.
    :param private: Whether a new repository is private. By default, its owner's setting decides. If true, an existing
        public one is refused.
    :param overwrite: Push even to a repository that holds something other than an earlier push.
    :param token: A token with write access. By default, the one from ``hf auth login`` or ``HF_TOKEN``.
    :param commit_message: The title of the commit.
    :param options: The other keywords of :func:`save_for_hub`.
    """
    upload = Upload(repo_id, private, overwrite, token)
    with tempfile.TemporaryDirectory() as scratch:
        folder = save_for_hub(model, scratch, eval_env=eval_env, repo_id=repo_id, **options)
        files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    privacy.check_private(files, options.get("description"), upload.token)
    return upload.send(dict(sorted(files.items())), commit_message)


def _results(description: dict[str, Any], deterministic: bool, stats: EpisodeStats, measured: MetricRule) -> bytes:
    results = {
        "format_version": formats.HUB_RESULTS.version,
        "env_id": description["env"]["id"],
        "timesteps": description["training"]["timesteps"],
        "deterministic": bool(deterministic),
        **stats.to_dict(),
    }
    if stats.metrics:
        results["metric_reductions"] = {name: measured.sources[name][1] for name in stats.metrics}
        results["cost_limits"] = {name: finite_or_none(limit) for name, limit in measured.limits.items()}
    return json.dumps(results, indent=1, allow_nan=False).encode() + b"\n"


def _read_extra_files(extra_files: Mapping[str, bytes | PathLike]) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    for name, given in extra_files.items():
        if not is_file_name(name):
            raise ValueError(f"extra_files: {name!r} is not a name inside a repository. Use one like 'notes/a.txt'.")
        # Folded, since the repository may be cloned where names ignore case
        mine = f"{name.lower()}/"
        for taken in (*OWN_FILES, *files):
            if mine.startswith(f"{taken.lower()}/") or taken.lower().startswith(mine):
                raise ValueError(f"extra_files: {name!r} clashes with the repository's {taken}. Choose another name.")
        if not isinstance(given, bytes) and not Path(given).is_file():
            raise FileNotFoundError(f"extra_files: there is no file {given} for {name!r}. Give a path, or bytes.")
        content = given if isinstance(given, bytes) else Path(given).read_bytes()
        files[name] = privacy.clean_archive(content) if privacy.is_sb3_archive(content) else content
    return files


def _archive(model: BaseAlgorithm) -> bytes:
    # A Path is pickled part by part, which cleaning the zip would not recognise
    stripped = copy.copy(model)
    vars(stripped).update({name: value.name for name, value in vars(model).items() if isinstance(value, PurePath)})
    archive = io.BytesIO()
    stripped.save(archive)
    return privacy.clean_archive(archive.getvalue())


def _pickle_statistics(statistics: VecNormalize) -> bytes:
    # One that was read from a file lacks the attributes that pickling starts by dropping
    stripped = object.__new__(VecNormalize)
    vars(stripped).update(vars(statistics), venv=None, class_attributes=None, returns=None)
    return pickle.dumps(stripped)


def _plot(training_record: PathLike, title: str) -> bytes:
    image = io.BytesIO()
    # By default the title would be the name of a local folder
    plot_training(training_record, labels=[title]).savefig(image, format="png")
    return image.getvalue()


def _check_round_trip(agent: Agent, files: dict[str, bytes]) -> None:
    """Load the files as a stranger would, so that a repository never holds another policy than the one evaluated."""
    problem = (
        "The policy does not come back from its files as it is now, so nothing was shared. If it was changed after "
        "it was built, move that change into a policy class of your own."
    )
    try:
        loaded = SavedAgent(files.__getitem__).build(trust_remote_code=True, device=agent.policy.device)
    except (DamagedFile, RuntimeError) as error:
        raise ValueError(problem) from error
    raw, constraints = dummy_batch(agent, 8)
    before, after = (
        run_policy(each, each.inputs.convert(raw), constraints, None, None, True)[0] for each in (agent, loaded)
    )
    if not np.allclose(before, after, atol=1e-5):
        raise ValueError(problem)
