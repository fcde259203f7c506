"""Building the files of a repository, in memory."""

import copy
import io
import pickle
import warnings
from collections.abc import Mapping
from pathlib import Path, PurePath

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
    is_file_name,
    pack_weights,
    seal,
)
from sb3_hybrid.agent.training import describe_training
from sb3_hybrid.agent.trials import trial_batch
from sb3_hybrid.evaluation import evaluate, plot_training
from sb3_hybrid.evaluation.episodes.metrics import MetricRule, Metrics, check_metrics
from sb3_hybrid.evaluation.episodes.success import Success
from sb3_hybrid.files.writing import PathLike
from sb3_hybrid.hub import privacy
from sb3_hybrid.hub.card import CARD, PLOT, REPLAY, STATISTICS, write_card
from sb3_hybrid.hub.predictor import Predictor
from sb3_hybrid.hub.preview import record_replay
from sb3_hybrid.hub.results import RESULTS, write_results
from sb3_hybrid.hub.usage import describe_env, find_spec, usage_snippet
from sb3_hybrid.utils.extras import require

OWN_FILES = (CARD, DESCRIPTION, WEIGHTS, ARCHIVE, STATISTICS, RESULTS, PLOT, REPLAY)

ExtraFiles = Mapping[str, bytes | PathLike] | None


def build_repository(
    model: BaseAlgorithm,
    source: str,
    token: str | None,
    *,
    eval_env: gym.Env | VecEnv,
    vec_normalize: Statistics,
    env_id: str | None,
    n_eval_episodes: int,
    deterministic: bool,
    seed: int | None,
    success: Success,
    success_at_any_step: bool,
    metrics: Metrics,
    description: str | None,
    training_record: PathLike | None,
    extra_files: ExtraFiles,
) -> dict[str, bytes]:
    """
    Return each file's content by name. The keywords are those of :func:`save_for_hub`.

    :param source: What the card's code passes to ``load_from_hub``.
    :param token: The user's token, which must be in none of the files.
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
    spec = find_spec(env)
    env_id = env_id or (spec.id if spec is not None else None)
    described["env"] = describe_env(env_id, spec) | {"masks_in_info": masks_are_in_info(env, model.policy)}
    described["training"] = privacy.without_paths(describe_training(model, statistics))

    # Whatever is quick to fail comes before the episodes
    files = _read_extra_files(extra_files or {})
    files |= {WEIGHTS: pack_weights(agent), ARCHIVE: _archive(model)}
    if statistics is not None:
        files[STATISTICS] = _pickle_statistics(statistics)
    _check_round_trip(agent, {**files, DESCRIPTION: seal(described, files)})
    if training_record is not None:
        files[PLOT] = _plot(training_record, described["algorithm"])
    if described["needs_code"]:
        warnings.warn(
            f"This model uses custom code ({described['needs_code']}), so whoever loads it will need "
            "trust_remote_code=True, and any module that the code comes from.",
            stacklevel=3,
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

    files[RESULTS] = write_results(stats, measured, env_id, model.num_timesteps, deterministic)
    snippet = usage_snippet(agent, source, described, spec)
    files[CARD] = write_card(
        model,
        agent,
        described,
        stats,
        measured,
        env_id=env_id,
        about=description,
        snippet=snippet,
        deterministic=deterministic,
        files=files,
    ).encode()
    files[DESCRIPTION] = seal(described, files)
    # The card's escapes could hide a token in the user's text
    privacy.check_private({"description": (description or "").encode(errors="replace"), **files}, token)
    return files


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
    raw, constraints = trial_batch(agent, 8)
    before, after = (
        run_policy(each, each.inputs.convert(raw), constraints, None, None, True)[0] for each in (agent, loaded)
    )
    if not np.allclose(before, after, atol=1e-5):
        raise ValueError(problem)
