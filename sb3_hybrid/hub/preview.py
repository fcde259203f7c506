"""A short video of a policy at play, which the Hub shows on the model's page."""

import tempfile
import warnings
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.type_aliases import PolicyPredictor
from stable_baselines3.common.vec_env import VecEnv

from sb3_hybrid.evaluation.episodes.players import Infos, ModelPlayer, Player
from sb3_hybrid.utils.extras import require

MAX_FRAMES = 200
MAX_EPISODES = 3
MAX_SIDE = 480
DEFAULT_FPS = 10


class _RenderError(Exception):
    pass


def record_replay(model: PolicyPredictor, env: VecEnv, deterministic: bool) -> bytes | None:
    """Return an MP4 of the first env's next episodes, or None if it does not render to arrays."""
    if env.render_mode != "rgb_array":
        return None
    require("imageio_ffmpeg", "hub")
    metadata: dict[str, Any] = env.metadata
    player = ModelPlayer(model, env, None, deterministic=deterministic)
    try:
        with player.playing(0):
            frames = list(islice(_play(player), MAX_FRAMES))
        return _encode(frames, metadata.get("render_fps") or DEFAULT_FPS)
    except _RenderError as error:  # a missing display or codec should not stop the upload
        warnings.warn(f"There is no replay, because {error}", stacklevel=4)
        return None


def _play(player: Player) -> Iterator[Any]:
    images, env = require("PIL.Image", "hub"), player.env
    observations, dones, n_episodes = env.reset(), np.ones(env.num_envs, bool), 0
    infos: Infos = [{}] * env.num_envs
    while n_episodes < MAX_EPISODES:
        try:
            frame = images.fromarray(np.array(env.get_images()[0], np.uint8))
        except Exception as error:
            raise _RenderError(f"the env failed to render: {error!r}") from error
        frame.thumbnail((MAX_SIDE, MAX_SIDE))
        yield frame.convert("RGB")
        observations, _, dones, infos = env.step(player.act(observations, dones, infos))
        n_episodes += dones[0]


def _encode(frames: list[Any], fps: float) -> bytes:
    # Browsers play H.264 only with subsampled colour, which needs even sides
    size = tuple(side + side % 2 for side in frames[0].size)
    options = {"codec": "libx264", "macro_block_size": 2, "output_params": ["-movflags", "+faststart"]}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "replay.mp4")
        try:
            with closing(require("imageio_ffmpeg", "hub").write_frames(path, size, fps=fps, **options)) as writer:
                writer.send(None)
                for frame in frames:
                    writer.send(frame.resize(size).tobytes())
            return path.read_bytes()
        except (OSError, RuntimeError) as error:
            raise _RenderError(f"ffmpeg failed: {error}") from error
