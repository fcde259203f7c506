"""The names of the files in a run's folder. The zoo and SB3's callbacks chose some of them."""

from pathlib import Path

TRAINING_LOG = "training.json"
TRAINING_PLOT = "training.png"
EVALUATIONS = "evaluations.npz"
TRACE = "trace.csv"
REPLAY_BUFFER = "replay_buffer.pkl"
BEST_MODEL = "best_model.zip"
BEST_STATISTICS = "best_vecnormalize.pkl"

# These take a number, or "*" to find them all
MONITOR = "{}.monitor.csv"
EPISODE = "episode_{}.npz"
CHECKPOINT = "rl_model_{}_steps.zip"
NUMBERED_BEST_MODEL = "best_model_{}_steps.zip"
NUMBERED_BEST_STATISTICS = "best_vecnormalize_{}_steps.pkl"

# Where an unfinished run had got to. It is deleted once the last model is saved.
AUTOSAVE = "autosave.zip"

# These are in a subfolder that is named after the env
ARGUMENTS = "args.yml"
CONFIG = "config.yml"
ENV_KWARGS = "env_kwargs.yml"  # only in what the zoo downloads
STATISTICS = "vecnormalize.pkl"

# How the name of a model's statistics begins, by how its own does
_STATISTICS_PREFIXES = {
    "best_model": "best_vecnormalize",
    "rl_model_": "rl_model_vecnormalize_",
    "autosave": "autosave_vecnormalize",
}


def statistics_of(weights: Path) -> Path:
    """Where the ``VecNormalize`` statistics that belong to a model's file are, if it has any."""
    for prefix, replacement in _STATISTICS_PREFIXES.items():
        if weights.name.startswith(prefix):
            return weights.with_name(f"{replacement}{weights.stem.removeprefix(prefix)}.pkl")
    return weights.with_suffix("") / STATISTICS  # a last model is named after the env, like that subfolder
