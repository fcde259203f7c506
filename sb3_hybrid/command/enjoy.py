"""``enjoy`` and ``record_video``: a run's model plays in a window, in the terminal, or into an MP4 file."""

import itertools
from argparse import Namespace
from contextlib import closing, suppress
from pathlib import Path

import gymnasium as gym
from huggingface_sb3 import EnvironmentName
from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.utils import get_model_path
from stable_baselines3.common.vec_env import VecEnv, VecVideoRecorder
from tqdm import tqdm

from sb3_hybrid.evaluation.episodes.metrics import MetricRule
from sb3_hybrid.evaluation.episodes.playing import Step, make_player, play
from sb3_hybrid.evaluation.episodes.statistics import Episode, EpisodeStats
from sb3_hybrid.evaluation.episodes.success import SuccessRule
from sb3_hybrid.utils.extras import require
from sb3_hybrid.zoo.flags import enjoy_flags
from sb3_hybrid.zoo.registry import full_name, import_packages, resolve_env_id
from sb3_hybrid.zoo.runs import SavedRun, renders_arrays
from sb3_hybrid.zoo.threads import thread_limit


class _OutOfSteps(Exception):
    """Ends the last episode wherever it is."""


def enjoy(own: Namespace) -> None:
    args = enjoy_flags("enjoy").parse_args(own.zoo_flags)
    run, _ = _open_run(args)
    try:
        with thread_limit(own.num_threads), closing(_make_env(run, args)) as env:
            _watch(run, env, args)
    except gym.error.DependencyNotInstalled as error:
        raise ImportError(f"{error}. Or play without a window: add --no-render.") from error


def record_video(own: Namespace) -> None:
    flags = enjoy_flags("record_video")
    flags.add("-o --output-folder", str, "where the video goes (default: videos, in the run's folder)")
    args = flags.parse_args(own.zoo_flags)
    require("moviepy", "zoo")
    run, name = _open_run(args)
    if not renders_arrays(args.env, args.env_kwargs):
        raise ValueError(f"{args.env} draws no frames. Give it 'rgb_array' in its metadata's render_modes.")
    args.no_render, args.env_kwargs["render_mode"] = True, "rgb_array"
    folder = args.output_folder or str(run.folder / "videos")
    env = VecVideoRecorder(_make_env(run, args), folder, lambda step: step == 0, args.n_timesteps, name)
    with thread_limit(own.num_threads), closing(env):
        _watch(run, env, args)


def _open_run(args: Namespace) -> tuple[SavedRun, str]:
    """Return the model's run and the zoo's name for the model, and complete the env's id and arguments."""
    import_packages(args.gym_packages)
    env = EnvironmentName(full_name(args.env))
    which = args.load_best, args.load_checkpoint, args.load_last_checkpoint
    try:
        name, weights, _ = get_model_path(args.exp_id, args.folder, args.algo, env, *which)
    except (AssertionError, ValueError) as error:
        raise ValueError(f"{error}. Check --algo, --env, -f and --exp-id, or train first.") from error
    print(f"Loading {weights}")
    run = SavedRun(Path(weights))
    run.import_user_code()
    args.env = resolve_env_id(env.gym_id if ":" in env.gym_id else run.env_id)
    args.env_kwargs = run.env_kwargs | (args.env_kwargs or {})
    return run, name


def _make_env(run: SavedRun, args: Namespace) -> VecEnv:
    options = {"n_envs": args.n_envs, "seed": args.seed, "log_dir": args.reward_log or None}
    try:
        return run.create_test_env(args.env, should_render=not args.no_render, env_kwargs=args.env_kwargs, **options)
    except TypeError as error:
        if "render_mode" not in str(error):
            raise
        raise ValueError(f"{args.env} takes no render_mode. Play without a window: add --no-render.") from error


def _watch(run: SavedRun, env: VecEnv, args: Namespace) -> None:
    model = run.load_model(env, args.device)
    samples = ExperimentManager.is_atari(args.env) or ExperimentManager.is_minigrid(args.env)
    deterministic = not args.stochastic and (args.deterministic or not samples)
    player = make_player(model, env, deterministic=deterministic, vec_normalize=None, warn=True)
    episodes: list[Episode] = []
    steps, bar = itertools.count(1), tqdm(total=args.n_timesteps, disable=not args.progress)

    def on_step(step: Step) -> None:
        episodes.extend(step.ended.values())
        for episode in step.ended.values() if args.verbose else ():
            print(f"Episode Reward: {episode.total_reward:.2f}\nEpisode Length {episode.length}")
        bar.update()
        if next(steps) >= args.n_timesteps:
            raise _OutOfSteps

    with bar, suppress(_OutOfSteps):
        rules = SuccessRule(), MetricRule(None, None)
        most = max(args.n_timesteps, 1) * env.num_envs
        play(player, most, *rules, seed=args.seed, render=not args.no_render, on_step=on_step)
    if not episodes:
        print(f"No episode ended in {args.n_timesteps} steps. Play for longer with -n.")
        return
    stats = EpisodeStats(episodes)
    if args.verbose:
        print(f"{len(episodes)} Episodes")
        for name, summary in ("reward", stats.returns), ("episode length", stats.lengths):
            print(f"Mean {name}: {summary.mean:.2f} +/- {summary.std:.2f}")
    if stats.success_rate is not None:
        print(f"Success rate: {stats.success_rate:.2%}")
