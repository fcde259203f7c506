"""Playing a model with entities on an env with other counts."""

from typing import Any

from stable_baselines3.common.vec_env import VecEnv

from sb3_hybrid.actions import HybridActionSpace, VecHybridActionWrapper
from sb3_hybrid.actions.wrappers.discovery import VecEnvReader, declared_entities
from sb3_hybrid.actions.wrappers.observed_rows import resolve_entities
from sb3_hybrid.policies.resizing import counts, declared_counts


def at_size_of(model: Any, env: VecEnv) -> tuple[Any, VecEnv]:
    """Return the model and the env. If their counts differ, return a resized policy and the env wrapped to fit it."""
    policy = getattr(model, "policy", model)
    if not (trained := counts(getattr(policy, "action_space", None))):
        return model, env
    if isinstance(env.action_space, HybridActionSpace):
        found = counts(env.action_space)
    else:
        kinds = resolve_entities(declared_entities(VecEnvReader(env).get("entities")), env.observation_space)[0]
        found = declared_counts(kinds)
    if found in ({}, trained):
        return model, env
    if getattr(model, "trained_with_vec_normalize", False) or getattr(getattr(model, "inputs", None), "steps", None):
        raise ValueError(f"VecNormalize's statistics are for {trained}, and this env has {found}. Use normalize=True.")
    wrapped = VecHybridActionWrapper(env)
    return policy.resized(wrapped.observation_space, wrapped.action_space), wrapped
