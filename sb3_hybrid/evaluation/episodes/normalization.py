"""Finding a model's normalisation statistics, and applying them once without changing them."""

import os
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, unwrap_vec_normalize

from sb3_hybrid.files.writing import PathLike

_FLAG = "trained_with_vec_normalize"
_OBSERVATION_SETTINGS = ("norm_obs", "norm_obs_keys", "obs_rms", "clip_obs", "epsilon")


def resolve_vec_normalize(
    model: Any, vec_normalize: VecNormalize | PathLike | None = None, env: Any = None
) -> VecNormalize | None:
    """
    Find the statistics that a model's observations are normalised with: the given ones, else the model's own,
    else the env's. The result is not a copy, and wraps no env if it came from a file: only read from it.

    :param model: An SB3 model, or any other agent.
    :param vec_normalize: A ``VecNormalize``, or the file it was saved to. The file is a pickle: load only your own.
    :param env: The env that the model will act in, if there is one.
    """
    if isinstance(vec_normalize, VecNormalize):
        return vec_normalize
    if isinstance(vec_normalize, (str, os.PathLike)):
        return _load(vec_normalize)
    if vec_normalize is not None:
        raise TypeError(f"vec_normalize must be a VecNormalize or the path of its file, not {vec_normalize!r}.")
    own = model.get_vec_normalize_env() if hasattr(model, "get_vec_normalize_env") else None
    if own is None and isinstance(env, VecEnv):
        return unwrap_vec_normalize(env)
    return own


def note_normalization(model: BaseAlgorithm) -> None:
    """Have a stock model record, as our own do, that it trains behind a ``VecNormalize``. SB3 saves the attribute."""
    normalizer = model.get_vec_normalize_env()
    if not hasattr(type(model), _FLAG) and (normalizer is not None or hasattr(model, _FLAG)):
        setattr(model, _FLAG, normalizer is not None and bool(normalizer.norm_obs))


def shows_normalization(model: Any) -> bool:
    """
    Whether a model trained behind a ``VecNormalize``. Our algorithms and callbacks record it. Otherwise the last
    observations that the model keeps may show it.

    For an on-policy model the answer is certain. For a stock off-policy one, False proves nothing.
    """
    if getattr(model, _FLAG, False):
        return True
    if not isinstance(model, OnPolicyAlgorithm | OffPolicyAlgorithm) or model._last_original_obs is None:
        return False
    if isinstance(model, OnPolicyAlgorithm):  # keeps a raw observation only behind a VecNormalize
        return True
    return model._last_obs is not None and _was_rescaled(
        model._last_original_obs, model._last_obs, model.observation_space
    )


def _was_rescaled(raw: Any, seen: Any, space: spaces.Space) -> bool:
    """Without a ``VecNormalize``, both come straight from the env, so they agree in type and keep to its bounds."""
    if isinstance(space, spaces.Dict):
        return any(_was_rescaled(raw[key], seen[key], space[key]) for key in space)
    if not isinstance(space, spaces.Box) or seen.dtype != np.float32:
        return False
    if raw.dtype != seen.dtype or raw.shape[1:] != seen.shape[1:]:
        return True
    raw_fits, seen_fits = (((space.low <= each) & (each <= space.high)).all() for each in (raw, seen))
    return bool(raw_fits and not seen_fits)


def check_statistics_fit(statistics: VecNormalize | None, env: VecEnv) -> None:
    """Refuse statistics of another shape than the observations, which NumPy might otherwise broadcast."""
    if statistics is None or not statistics.norm_obs:
        return
    space = (unwrap_vec_normalize(env) or env).observation_space
    moments = statistics.obs_rms
    if isinstance(moments, dict):
        fits = isinstance(space, spaces.Dict) and all(
            key in space.spaces and space[key].shape == moments[key].mean.shape for key in moments
        )
    else:
        fits = space.shape == moments.mean.shape
    if not fits:
        raise ValueError(
            f"The VecNormalize statistics are for observations in {statistics.observation_space}, but the evaluation "
            f"env gives {space}. It needs the same wrappers as the training env, in the same order: where one such as "
            "VecFrameStack goes outside VecNormalize, include the VecNormalize too."
        )


@contextmanager
def frozen_normalization(statistics: VecNormalize | None, env: VecEnv) -> Iterator[Callable[[Any], Any]]:
    """
    Have ``env`` give raw rewards, and yield the function that turns its observations into the model's input.

    :param statistics: What :func:`resolve_vec_normalize` found.
    :param env: The env. If it has a ``VecNormalize``, that does the work with ``statistics``, and is restored after.
    """
    layer = unwrap_vec_normalize(env)
    if statistics is None or layer is None:
        yield statistics.normalize_obs if statistics is not None and statistics.norm_obs else _unchanged
        return
    # Normalising where the layer sits keeps the order of the wrappers around it.
    before = dict(vars(layer))
    borrowed = {name: value for name, value in vars(statistics).items() if name in _OBSERVATION_SETTINGS}
    vars(layer).update(borrowed, training=False, norm_reward=False)
    try:
        yield _unchanged
    finally:
        vars(layer).clear()
        vars(layer).update(before)


def _unchanged(observations: Any) -> Any:
    return observations


def _load(path: PathLike) -> VecNormalize:
    fix = "Pass the file written by VecNormalize.save(), or the best_vecnormalize.pkl beside best_model.zip."
    if not os.path.isfile(path):
        raise FileNotFoundError(f"vec_normalize: there is no file {path}. {fix}")
    try:
        with open(path, "rb") as file:
            loaded = pickle.load(file)
    except (pickle.UnpicklingError, EOFError) as error:
        raise ValueError(f"vec_normalize: {path} is damaged, or is not a saved VecNormalize. {fix}") from error
    if not isinstance(loaded, VecNormalize):
        raise ValueError(f"vec_normalize: {path} holds a {type(loaded).__name__}, not a VecNormalize. {fix}")
    return loaded
