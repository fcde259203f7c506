"""The files that ``rl_zoo3.load_from_hub`` expects in a repository."""

import io
import pickle
import zipfile
from contextlib import closing

import yaml
from huggingface_sb3 import EnvironmentName, ModelName
from stable_baselines3.common.vec_env import VecNormalize

from sb3_hybrid.files import run_files
from sb3_hybrid.hub.privacy import without_paths
from sb3_hybrid.zoo.runs import SavedRun

ENV_KWARGS = "env_kwargs.yml"
# The other arguments name folders, databases and accounts
_SHARED_ARGS = (
    *("algo", "env", "gym_packages", "env_kwargs", "eval_env_kwargs", "hyperparams", "n_timesteps", "seed"),
    *("eval_freq", "eval_episodes", "n_eval_envs", "vec_env", "device", "num_threads"),
)


def zoo_files(run: SavedRun) -> dict[str, bytes]:
    """Each file's content by name. Sharing takes local paths out of the model's zip."""
    documents = {
        run_files.ARGUMENTS: {key: run.args[key] for key in _SHARED_ARGS if key in run.args},
        run_files.CONFIG: run.config,
        ENV_KWARGS: run.env_kwargs,
    }
    files = {
        ModelName(run.algo, EnvironmentName(run.env_id)).filename: run.weights.read_bytes(),
        "train_eval_metrics.zip": _metrics(run),
        **{name: yaml.dump(without_paths(content)).encode() for name, content in documents.items()},
    }
    return files | {"vec_normalize.pkl": _statistics(run)}


def _statistics(run: SavedRun) -> bytes:
    if (path := run.statistics()) is not None:
        return path.read_bytes()
    # The zoo's download fails without the file, so it gets one that changes nothing
    with closing(run.make_env()) as env:
        return pickle.dumps(VecNormalize(env, training=False, norm_obs=False, norm_reward=False))


def _metrics(run: SavedRun) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path in sorted([*run.folder.glob(run_files.MONITORS), *run.folder.glob(run_files.EVALUATIONS)]):
            archive.writestr(zipfile.ZipInfo(path.name), path.read_bytes(), zipfile.ZIP_DEFLATED)
    return buffer.getvalue()
