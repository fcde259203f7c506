"""``enjoy`` and ``record_video``: the zoo's ``enjoy``, with each model's own normalisation and our success rate."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from huggingface_sb3 import EnvironmentName
from rl_zoo3.utils import get_model_path
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecVideoRecorder
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from sb3_hybrid.evaluation import EpisodeAccumulator
from sb3_hybrid.evaluation.episodes.players import Player
from sb3_hybrid.evaluation.episodes.playing import make_player
from sb3_hybrid.utils.extras import require
from sb3_hybrid.zoo.registry import algorithm_class, full_name, import_packages, register_algorithms, resolve_env_id
from sb3_hybrid.zoo.runs import SavedRun, renders_arrays
from sb3_hybrid.zoo.scripts import run_script


class Viewer:
    """
    Plays a run's model in a window, or without one.

    :param flags: Those of the zoo's ``enjoy``.
    """

    command = "enjoy"

    def __init__(self, flags: Sequence[str]) -> None:
        self.flags = flags

    def play(self) -> None:
        replacements = {
            "get_model_path": lambda *_: self._found,
            "create_test_env": self._make_env,
            "ALGOS": dict.fromkeys(register_algorithms(), self),
        }
        try:
            with ExitStack() as self._playing:
                run_script("enjoy", self.command, self._parse, **replacements)
        except gym.error.DependencyNotInstalled as error:
            raise ImportError(f"{error}. Or play without a window: add --no-render.") from error
        stats = self._env.accumulator.stats()
        if stats is not None and stats.success_rate is not None:
            print(f"Success rate: {stats.success_rate:.2%}")

    def load(self, path: str, **kwargs: Any) -> "Viewer":
        """Stand in for the model, since the zoo's loop would not pass it a raw env's masks and bounds."""
        self._model = algorithm_class(self.args.algo).load(path, **kwargs)
        self._player: Player | None = None
        return self

    def predict(
        self, observations: Any, state: None, episode_start: np.ndarray, deterministic: bool
    ) -> tuple[Any, None]:
        if self._player is None:
            self._player = make_player(
                self._model, self._env, deterministic=deterministic, vec_normalize=None, warn=True
            )
            self._playing.enter_context(self._player.playing(self.args.seed))
        return self._player.act(observations, episode_start, self._env.infos), None

    def _parse(self, parser: ArgumentParser) -> Namespace:
        parser.set_defaults(algo="hybrid_ppo", folder="logs")
        args = self.args = parser.parse_args(self.flags)
        import_packages(args.gym_packages)
        name = EnvironmentName(full_name(args.env.gym_id))
        which = (args.load_best, args.load_checkpoint, args.load_last_checkpoint)
        try:
            self._found = get_model_path(args.exp_id, args.folder, args.algo, name, *which)
        except (AssertionError, ValueError) as error:
            raise ValueError(f"{error}. Check --algo, --env, -f and --exp-id, or train first.") from error
        self._run = SavedRun(Path(self._found[1]))
        self._run.import_user_code()
        args.env = EnvironmentName(resolve_env_id(name.gym_id if ":" in name.gym_id else self._run.env_id))
        return args

    def _make_env(self, env_id: str, **kwargs: Any) -> VecEnv:
        try:
            self._env = _Scored(self._run.create_test_env(env_id, **kwargs))
        except TypeError as error:
            if "render_mode" not in str(error):
                raise
            raise ValueError(f"{env_id} takes no render_mode. Play without a window: add --no-render.") from error
        return self._env


class VideoRecorder(Viewer):
    """Plays into an MP4 file. The zoo's own script knows neither our algorithms nor ``--gym-packages``."""

    command = "record_video"

    def play(self) -> None:
        require("moviepy", "zoo")
        super().play()

    def _parse(self, parser: ArgumentParser) -> Namespace:
        parser.add_argument("-o", "--output-folder", help="Where the video goes (default: videos, in the run's folder)")
        args = super()._parse(parser)
        args.no_render = True
        return args

    def _make_env(self, env_id: str, **kwargs: Any) -> VecEnv:
        if not renders_arrays(env_id, kwargs["env_kwargs"]):
            raise ValueError(f"{env_id} draws no frames. Give it 'rgb_array' in its metadata's render_modes.")
        kwargs["env_kwargs"] = kwargs["env_kwargs"] | {"render_mode": "rgb_array"}
        folder = self.args.output_folder or str(self._run.folder / "videos")
        env = super()._make_env(env_id, **kwargs)
        return VecVideoRecorder(env, folder, lambda step: step == 0, self.args.n_timesteps, self._found[0])


class _Scored(VecEnvWrapper):
    """Counts successes, and hides them from the zoo, whose rate leaves out the episodes that have no flag."""

    def __init__(self, venv: VecEnv) -> None:
        super().__init__(venv)
        self.accumulator = EpisodeAccumulator(venv)
        self.infos: list[dict[str, Any]] = [{}] * venv.num_envs

    def reset(self) -> VecEnvObs:
        return self.venv.reset()

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, self.infos = self.venv.step_wait()
        self.accumulator.step(rewards, dones, self.infos)
        return observations, rewards, dones, [info | {"is_success": None} for info in self.infos]
