"""``check_env``: run the checks in order, and print the report."""

import textwrap
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from sb3_hybrid.actions import HybridActionWrapper
from sb3_hybrid.actions.layout.layout import Layout
from sb3_hybrid.actions.wrappers.discovery import IgnoredConstraintWarning
from sb3_hybrid.evaluation.episodes.randomness import private_randomness
from sb3_hybrid.evaluation.episodes.success import Success, SuccessRule
from sb3_hybrid.stepping.making import is_recipe
from sb3_hybrid.stepping.trial import repeats
from sb3_hybrid.tools.checking.entities import suggest_entities
from sb3_hybrid.tools.checking.findings import Finding, failure
from sb3_hybrid.tools.checking.parameters import ParameterCheck
from sb3_hybrid.tools.checking.random_play import OutOfTimeError, Player
from sb3_hybrid.tools.checking.survey import Survey

MAX_PARAMETER_FINDINGS = 10


def check_env(
    env: gym.Env | str | Callable[[], gym.Env],
    *,
    success: Success = None,
    success_at_any_step: bool = False,
    max_seconds: float = 20.0,
) -> list[Finding]:
    """
    Play random legal episodes, and print the action table and what would hurt training, each with its fix.

    :param env: An env, raw or wrapped; a PettingZoo game; an id; or a callable that returns one.
    :param success: What counts as a success, as for :func:`~sb3_hybrid.evaluate`.
    :param success_at_any_step: Whether a flag raised on any step counts, rather than only on the last.
    :param max_seconds: The longest that the env is played for. The report says if that cut a check short.
    :return: The findings, none for a sound env. Each is a string, whose ``fatal`` says if it would stop training.
    """
    if not max_seconds > 0:
        raise ValueError(f"max_seconds is {max_seconds}, and must be positive.")
    success_rule = SuccessRule(success, success_at_any_step)
    with private_randomness(None, 0), _ignored_constraints() as findings, ExitStack() as cleanup:
        wrapped = _build(env, cleanup)
        if isinstance(wrapped, Finding):
            findings.append(wrapped)
        else:
            print(wrapped.action_space)
            if suggestion := suggest_entities(wrapped):
                print("If these rows stand for similar things, they learn faster with shared weights. Add to the env:")
                print(f"  entities = {suggestion}")
            findings.extend(_check(wrapped, success_rule, max_seconds))

    findings.sort(key=lambda finding: not finding.fatal)
    for finding in findings:
        line = f"{'Error' if finding.fatal else 'Warning'}: {finding}"
        print(textwrap.fill(line, 120, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False))
    if not findings:
        print("No problems found.")
    return findings


@contextmanager
def _ignored_constraints() -> Iterator[list[Finding]]:
    """Collect the wrapper's warnings of constraints that it cannot honour. Other warnings are shown as usual."""
    findings: list[Finding] = []
    show = warnings.showwarning

    def collect(message: Warning | str, *details: Any, **more: Any) -> None:
        if isinstance(message, IgnoredConstraintWarning):
            findings.append(Finding(str(message)))
        else:
            show(message, *details, **more)

    with warnings.catch_warnings():
        warnings.simplefilter("always", IgnoredConstraintWarning)
        warnings.showwarning = collect
        yield findings


def _build(source: gym.Env | str | Callable[[], gym.Env], cleanup: ExitStack) -> gym.Env | Finding:
    """The wrapped env, or why there is none. An env that is built here is closed by ``cleanup``."""
    try:
        env: Any = gym.make(source, disable_env_checker=True) if isinstance(source, str) else source
        env = env() if is_recipe(env) else env
    except Exception as error:
        return failure(error, "Building the env")
    if isinstance(env, VecEnv | gym.vector.VectorEnv) or not hasattr(env, "step"):
        raise TypeError(
            f"check_env takes one env, its id or a callable that returns one, not a {type(env).__name__}. "
            "To check a vectorised env, pass one of its copies."
        )
    if env is not source and hasattr(env, "close"):
        cleanup.callback(env.close)
    try:
        return HybridActionWrapper(env)
    except Exception as error:
        return failure(error, "Wrapping the env")


def _check(env: gym.Env, success: SuccessRule, seconds: float) -> Iterator[Finding]:
    player = Player(env, seconds)
    unlimited = list(_unlimited_integers(player.space.layout))
    yield from unlimited
    survey = Survey(player, success)
    survey.run()
    print(f"Played {survey.steps:,} random steps, and {len(survey.episodes):,} episodes ended.")
    if survey.has_no_flag and not success.expects_flag:
        print("No episode had a success flag, so agents will be judged by return. To define success, pass success=.")
    findings = list(survey.findings())
    yield from findings
    can_replay = not any(finding.fatal for finding in findings)

    try:
        if survey.constant_reward is not None and not (can_replay and _length_pays(survey)):
            yield Finding(
                f"The reward never changes: it was {survey.constant_reward:g} in all {survey.steps:,} random steps, "
                "so there is nothing to learn from. If it comes only with a rare success, reward progress as well."
            )
        if not can_replay:
            print("active_when was not checked: fix the errors first.")
            return
        player.reset(None)  # as between the episodes of training
        starts_alike = len({player.reset(0).fingerprint for _ in range(6)}) == 1
        # In another order, or what one episode leaves to the next would repeat too
        is_repeatable = starts_alike and all(map(player.repeats, reversed(survey.recordings)))
        if not is_repeatable and not _repeats_inside_wrappers(player):
            cause = "The same seed and actions give another episode" if starts_alike else "reset() ignores its seed"
            yield Finding(
                f"{cause}, so agents cannot be compared on the same episodes. In reset, call super().reset(seed=seed), "
                "clear what the last episode left, and draw every random number from self.np_random. If the env goes "
                "on through data, start that again when a seed is given."
            )
        if unlimited:
            print("active_when was not checked: give those bounds first.")
            return
        if not survey.recordings:
            raise OutOfTimeError
        if is_repeatable:
            yield from islice(ParameterCheck(player, survey.recordings).findings(), MAX_PARAMETER_FINDINGS)
            print(f"Checked active_when on {sum(len(each.actions) for each in survey.recordings):,} of these steps.")
        else:
            print("active_when was not checked: the same seed and actions do not give the same episode.")
    except OutOfTimeError:
        print(f"active_when was not fully checked in {seconds:g} s. Allow more with max_seconds.")
    except Exception as error:
        yield failure(
            error, player.doing if player.seed is None else f"{player.doing}, in a replay with other actions,"
        )


def _unlimited_integers(layout: Layout) -> Iterator[Finding]:
    """An integer Box cannot hold infinity, so it says "no limit" with the end of its dtype."""
    for node in layout.tree.of_kind("parameter"):
        box = node.space
        if box.dtype.kind != "f" and box.dtype.itemsize > 1 and node.size:
            ends = np.iinfo(box.dtype)
            if box.high.max() >= ends.max - 1 or (ends.min and box.low.min() <= ends.min + 1):
                yield Finding(
                    f"The range of {node.name} reaches the end of {box.dtype}, so nearly every value that an agent "
                    f"tries is huge. Give its real range: HybridActionWrapper(env, bounds={{{node.path!r}: (0, 100)}})."
                )


def _length_pays(survey: Survey) -> bool:
    """Whether a constant reward teaches something all the same, because actions decide how long an episode lasts."""
    if survey.constant_reward == 0 or len({episode.length for episode in survey.episodes}) < 2:
        return False
    for recording in survey.recordings:
        # Other random actions, on the same seed
        steps = islice(survey.player.play(recording.seed), len(recording.fingerprints))
        endings = [step.done for step in steps]
        if recording.ended and (len(endings) < len(recording.fingerprints) or not endings[-1]):
            return True
    return False


def _repeats_inside_wrappers(player: Player) -> bool:
    """A wrapper may keep running statistics."""
    player.check_time()
    return getattr(player.env, "env", None) is not player.env.unwrapped and repeats(player.env.unwrapped)
