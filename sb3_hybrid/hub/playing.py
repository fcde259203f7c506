"""Playing a model for its scores and its replay, through the same preprocessing that whoever loads it will get."""

import tempfile
import warnings
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from sb3_hybrid.actions.constraints.masks import MASK_KEY
from sb3_hybrid.agent.actions import PlainActions
from sb3_hybrid.agent.agent import Agent, State, run_policy
from sb3_hybrid.agent.preprocessing import by_key
from sb3_hybrid.evaluation.episodes.players import Infos, ModelPlayer, Player
from sb3_hybrid.utils.extras import require

MAX_FRAMES = 200
MAX_EPISODES = 3
MAX_SIDE = 480
DEFAULT_FPS = 10


class Predictor:
    """
    SB3's ``predict`` for an agent, in an env that may be behind ``HybridActionWrapper`` already.

    :param env: It takes the policy's own actions, and has none of the wrappers whose work the agent does.
    :param cost_limits: The model's, so that an evaluation measures those costs.
    """

    def __init__(self, agent: Agent, env: VecEnv, cost_limits: dict[str, float] | None):
        self._agent, self.cost_limits = agent, cost_limits
        self.device = agent.policy.device
        if by_key(env.observation_space).keys() != by_key(agent.inputs.policy_space).keys():
            raise ValueError(
                f"The model takes observations in {agent.inputs.policy_space}, but the evaluation env gives "
                f"{env.observation_space}. It needs the same action masks and bounds as the training env."
            )
        self._takes_masks = isinstance(agent.actions, PlainActions) and bool(agent.actions.constraint_spaces)
        if self._takes_masks and not env.has_attr("action_masks"):
            raise ValueError("MaskablePPO needs an eval_env with action_masks(). Wrap it as the training env was.")

    def predict(
        self,
        observation: Any,
        state: State = None,
        episode_start: Any = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> tuple[np.ndarray, State]:
        constraints = by_key(observation)
        converted = {key: constraints.pop(key) for key in self._agent.inputs.leaves}
        if self._takes_masks:
            constraints[MASK_KEY] = np.asarray(action_masks)
        return run_policy(self._agent, converted, constraints, state, episode_start, deterministic)


class _RenderError(Exception):
    pass


def record_replay(model: Predictor, env: VecEnv, deterministic: bool) -> bytes | None:
    """Return an MP4 of the first env's next episodes, or None if it does not render to arrays."""
    if env.render_mode != "rgb_array":
        return None
    metadata: dict[str, Any] = env.metadata
    player = ModelPlayer(model, env, None, deterministic=deterministic)
    try:
        with player.playing(0):
            frames = list(islice(_play(player), MAX_FRAMES))
        return _encode(frames, metadata.get("render_fps") or DEFAULT_FPS)
    except _RenderError as error:  # a missing display or codec should not stop the upload
        warnings.warn(f"There is no replay, because {error}", stacklevel=3)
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
