"""Finding out what lies between an env and a model, and refusing what a shared agent could not repeat."""

import warnings
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
from gymnasium import spaces
from stable_baselines3.common import vec_env
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecNormalize

from sb3_hybrid.actions import HybridActionSpace, HybridActionWrapper, VecHybridActionWrapper
from sb3_hybrid.actions.constraints.masks import MASK_KEY, has_mask
from sb3_hybrid.actions.layout.schema import build_space
from sb3_hybrid.actions.wrappers.adapters import adapt_env
from sb3_hybrid.actions.wrappers.discovery import EnvReader, VecEnvReader
from sb3_hybrid.actions.wrappers.lists import has_lists
from sb3_hybrid.actions.wrappers.observations import ObservationAdapter
from sb3_hybrid.agent.agent import Agent
from sb3_hybrid.agent.inputs import Inputs, constraint_spaces
from sb3_hybrid.agent.preprocessing import Normalize, Stack, Step, Transpose, by_key
from sb3_hybrid.evaluation.episodes.normalization import resolve_vec_normalize, shows_normalization
from sb3_hybrid.files.writing import PathLike
from sb3_hybrid.stepping.making import as_vec_env

Statistics = VecNormalize | PathLike | bool | None

# A loaded agent does what these wrappers did in training
REPEATED_WRAPPERS = (VecNormalize, vec_env.VecFrameStack, vec_env.VecTransposeImage)
KNOWN_WRAPPERS = (
    *REPEATED_WRAPPERS,
    VecHybridActionWrapper,
    vec_env.VecCheckNan,
    vec_env.VecMonitor,
    vec_env.VecVideoRecorder,
)


def check_model(model: Any) -> None:
    """Refuse what is not an SB3 model, or is one whose training diverged."""
    if not isinstance(model, BaseAlgorithm):
        raise TypeError(f"model must be an SB3 model, not {model!r}. Load a file first: PPO.load(path).")
    if not all(weight.isfinite().all() for weight in model.policy.parameters()):
        raise ValueError("The model has NaN or infinite weights: its training diverged. Use an earlier checkpoint.")


def wrapper_options(space: HybridActionSpace) -> dict[str, Any]:
    """The arguments with which ``HybridActionWrapper`` gives a raw env this action space."""
    layout = space.layout
    bounds = {
        node.element_path(i): [float(node.space.low.flat[i]), float(node.space.high.flat[i])]
        for node in layout.tree.nodes.values()
        if node.is_number
        for i in range(node.size)
    }
    declared = {name: layout.description.get(name, {}) for name in ("active_when", "drawn_after", "sums_to")}
    declared |= {name: layout.declaration[name] for name in ("entities", "all_different") if name in layout.declaration}
    return declared | {"bounds": bounds}


def masks_are_in_info(env: gym.Env | VecEnv, policy: BasePolicy) -> bool:
    """Whether a hybrid policy takes masks that the env serves neither from a method nor in its own observations."""
    reader = VecEnvReader(env) if isinstance(env, VecEnv) else EnvReader(env)
    base = env.unwrapped if isinstance(env, VecEnv) else env
    own_space = reader.get("native_observation_space") or base.observation_space
    mask_space = constraint_spaces(policy.observation_space, policy.action_space).get(MASK_KEY)
    return isinstance(mask_space, spaces.MultiBinary) and not reader.has("action_masks") and not has_mask(own_space)


def policy_env(env: gym.Env | VecEnv, policy: BasePolicy) -> VecEnv:
    """Return ``env`` as a VecEnv that takes the policy's own actions. A raw hybrid env gets the wrapper."""
    env, space = adapt_env(env), policy.action_space
    if isinstance(space, HybridActionSpace) and isinstance(env, gym.Env | VecEnv) and not _is_flat(env):
        wrapper: Any = VecHybridActionWrapper if isinstance(env, VecEnv) else HybridActionWrapper
        try:
            env = wrapper(env, **wrapper_options(space), masks="info" if masks_are_in_info(env, policy) else None)
        except ValueError as error:
            raise ValueError(f"The env does not fit the model, which acts in {space.native_space}. {error}") from error
    env = as_vec_env(env)
    if not _decodes_alike(env.action_space, space):
        raise ValueError(
            f"The model acts in\n{space}\nbut the env takes\n{env.action_space}\n"
            "Pass an env like the one it was trained on, with the same bounds."
        )
    return env


def without_preprocessing(env: VecEnv) -> VecEnv:
    """The part of ``env`` inside all the wrappers whose work an agent does."""
    repeated = [layer for layer in _wrappers(env) if isinstance(layer, REPEATED_WRAPPERS)]
    return repeated[-1].venv if repeated else env


def find_statistics(model: BaseAlgorithm, given: Statistics, env: VecEnv | None) -> VecNormalize | None:
    """The model's normalisation. ``False`` says that it has none."""
    if given is False:
        if env is not None and (layer := vec_env.unwrap_vec_normalize(env)) is not None and layer.norm_obs:
            raise ValueError("vec_normalize is False, but the env has a VecNormalize. Leave one of them out.")
        return None
    statistics = resolve_vec_normalize(model, given, env)  # type: ignore[arg-type]
    if statistics is None and shows_normalization(model):
        fix = (
            "its statistics are not here. Pass the object or its file as vec_normalize, or vec_normalize=False if "
            "observations were not normalised."
        )
        if isinstance(model, OnPolicyAlgorithm):
            raise ValueError(f"This model was trained with VecNormalize, but {fix}")
        # Only a warning, since an env that leaves its own bounds looks the same
        warnings.warn(f"This model seems to have been trained with VecNormalize, but {fix}", stacklevel=4)
    return statistics


def make_agent(model: BaseAlgorithm, env: VecEnv | None, statistics: VecNormalize | None) -> Agent:
    """
    Return the agent that acts in the raw env as ``model`` does in ``env``. It shares the model's policy.

    :param env: A result of :func:`policy_env`. Without one, raw observations are taken to be the model's own.
    """
    inputs = Inputs(
        _own_space(model) if env is None else _raw_space(env),
        model.observation_space,
        model.action_space,
        _steps(model.env if _stacks_frames(model.env) else env),
        Normalize.like(statistics) if statistics is not None and statistics.norm_obs else None,
    )
    inputs.set_ranges(getattr(model, "observation_range", None) or {})
    if (unknown := _unknown_wrapper(model.env) or _missing_wrapper(model.env, env)) is not None:
        warnings.warn(
            f"The model trains behind {unknown}, which is left out of what is shared. "
            "If it changes observations or actions, the shared policy will act differently.",
            stacklevel=3,
        )
    return Agent(model.policy, inputs)


def _decodes_alike(found: spaces.Space, expected: spaces.Space) -> bool:
    if not isinstance(found, HybridActionSpace) or not isinstance(expected, HybridActionSpace):
        return found == expected
    if any(each.layout.totals or each.layout.has_followers or each.layout.all_different for each in (found, expected)):
        return found == expected
    return found.native_space == expected.native_space  # active_when alone only matters to the policy


def _is_flat(env: gym.Env | VecEnv) -> bool:
    return isinstance(env.action_space, HybridActionSpace)


def _wrappers(env: VecEnv | None) -> Iterator[VecEnvWrapper]:
    """The VecEnv wrappers, outermost first."""
    while isinstance(env, VecEnvWrapper):
        yield env
        env = env.venv


def _stacks_frames(env: VecEnv | None) -> bool:
    return any(isinstance(layer, vec_env.VecFrameStack) for layer in _wrappers(env))


def _steps(env: VecEnv | None) -> list[Step]:
    """The stacking of frames and any transposing before it. Shapes tell the rest."""
    steps: list[Step] = []
    for layer in _wrappers(env):
        if isinstance(layer, vec_env.VecFrameStack):
            steps.insert(0, Stack.like(layer))
        elif isinstance(layer, vec_env.VecTransposeImage) and steps:
            steps.insert(0, Transpose.like(layer))
    return steps


def _unknown_wrapper(env: VecEnv | None) -> str | None:
    layers = list(_wrappers(env))
    if unknown := [layer for layer in layers if not isinstance(layer, KNOWN_WRAPPERS)]:
        return type(unknown[0]).__name__
    if sum(isinstance(layer, VecNormalize) and layer.norm_obs for layer in layers) > 1:
        return "a second VecNormalize"
    if sum(isinstance(layer, vec_env.VecFrameStack) for layer in layers) > 1:
        return "a second VecFrameStack"
    return None


def _missing_wrapper(training_env: VecEnv | None, env: VecEnv | None) -> str | None:
    if training_env is None or env is None or _is_closed(training_env):
        return None
    for kind in gym.ObservationWrapper, gym.ActionWrapper:
        if training_env.env_is_wrapped(kind, 0)[0] and not env.env_is_wrapped(kind, 0)[0]:
            return f"a Gymnasium {kind.__name__}"
    return None


def _is_closed(env: VecEnv) -> bool:
    """A SubprocVecEnv answers no questions once its workers are gone."""
    return getattr(env.unwrapped, "closed", False) is True


def _own_space(model: BaseAlgorithm) -> spaces.Space:
    """The observations that the ``predict`` of a model with no env takes."""
    native = getattr(model, "_native_observations", None)
    return model.observation_space if native is None else build_space(native)


def _raw_space(env: VecEnv) -> spaces.Space:
    if _is_closed(env):
        raise ValueError("The env has been closed, and cannot tell its observation space. Pass a new env like it.")
    if (unknown := _unknown_wrapper(env)) is not None:
        raise ValueError(
            f"The env has {unknown}, which a shared policy cannot repeat. If it leaves observations and actions "
            "alone, pass an env without it. Otherwise train with a Gymnasium wrapper in its place."
        )
    wrapper, env = vec_env.unwrap_vec_wrapper(env, VecHybridActionWrapper), env.unwrapped
    if env.env_is_wrapped(gym.wrappers.NormalizeObservation, 0)[0]:
        raise ValueError(
            "The env has Gymnasium's NormalizeObservation, whose statistics cannot be shared. Train with VecNormalize."
        )
    if not VecEnvReader(env).has("native_observation_space"):
        # Only the wrapper knows how long a list may be
        holds_lists = wrapper is not None and has_lists(wrapper.native_observation_space)
        return wrapper.native_observation_space if holds_lists else env.observation_space  # type: ignore[union-attr]
    raw = env.get_attr("native_observation_space", 0)[0]
    adapter = ObservationAdapter(raw, extra=constraint_spaces(env.observation_space, env.action_space))
    if _shapes(adapter.space) == _shapes(env.observation_space):
        return raw
    if ObservationAdapter(raw).changes_space:
        raise ValueError("A wrapper outside HybridActionWrapper changes the observations. Put it inside.")
    return env.observation_space


def _shapes(space: spaces.Space) -> dict[str, Any]:
    return {key: part.shape for key, part in by_key(space).items()}
