"""The stepper: how training and evaluation step a VecEnv, and say which seed each episode starts from."""

import functools
import time
from collections.abc import Callable, Container, Sequence
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper, VecMonitor, is_vecenv_wrapped
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn
from stable_baselines3.common.vec_env.util import dict_to_obs

from sb3_hybrid.actions.wrappers.adapters import ActionSender
from sb3_hybrid.actions.wrappers.discovery import VecEnvReader
from sb3_hybrid.actions.wrappers.guards import FiniteGuard
from sb3_hybrid.actions.wrappers.vec_wrapper import VecHybridActionWrapper
from sb3_hybrid.actions.wrappers.wrapper import HybridActionWrapper
from sb3_hybrid.stepping.episodes import Episodes, PerEpisode
from sb3_hybrid.stepping.group import EnvGroup, Outcome

Decode = Callable[[np.ndarray], list[Any]]
Step = Callable[[Any], VecEnvStepReturn]

STEPPING_METHODS = ("reset", "step", "step_async", "step_wait", "_save_obs", "_obs_from_buf")


def can_seed(venv: VecEnv) -> bool:
    """Whether each episode can be given a seed. Not so in a ``SubprocVecEnv``, or a VecEnv that steps its own way."""
    base = venv.unwrapped
    known = hasattr(type(base), "step_seeded") or _steps_like(base, DummyVecEnv)
    return known and not any(map(_goes_round_venv, _wrappers(venv)))


def can_limit(venv: VecEnv) -> bool:
    """Whether episodes can be cut short too. A ``VecMonitor`` would record them."""
    return (
        can_seed(venv)
        and getattr(venv.unwrapped, "can_cut", True)
        and can_reset_early(venv)
        and not is_vecenv_wrapped(venv, VecMonitor)
    )


def can_reset_early(venv: VecEnv) -> bool:
    """A ``Monitor`` may forbid it."""
    return not VecEnvReader(venv).has("allow_early_resets") or all(venv.get_attr("allow_early_resets"))


class Stepper(VecEnvWrapper):
    """
    Gives the results of a VecEnv's own ``step``, sooner, and lets :meth:`plan` seed and shorten its episodes.

    Nothing is patched or rewired: the VecEnv changes only as stepping it would change it.

    :param decode: A quicker ``decode_batch`` for the env's action space, if that needs no masks or bounds.
    :param episodes: Those of an earlier stepper, to go on from.
    :param evaluating: Keep rewards in float64, and leave the values of an info uncopied until its episode ends.
    """

    def __init__(
        self, venv: VecEnv, decode: Decode | None = None, episodes: Episodes | None = None, evaluating: bool = False
    ):
        super().__init__(venv)
        self.episodes = episodes or Episodes(self.num_envs)
        #: The envs' steps, and the time that they have taken, where :func:`can_seed` holds.
        self.n_steps, self.env_seconds = 0, 0.0
        #: Sees the actions that the innermost VecEnv is given, before it may change them.
        self.on_actions: Callable[[Any], None] | None = None
        self._evaluating = evaluating
        self._base: Any = None
        if can_seed(venv):
            base: Any = venv.unwrapped
            self._base = _Dummy(base) if isinstance(base, DummyVecEnv) else base
        self.step = self._step_whole if self._base is None else self._connect(decode)  # type: ignore[method-assign, assignment]

    def plan(self, seeds: PerEpisode | None = None, limits: PerEpisode | None = None) -> None:
        """
        Replace the plan. It holds from the next reset of each env, and ``limits`` for the current episodes too.

        :param seeds: The seed of each episode, which is asked for an episode ahead. None continues the env's stream.
            Unless :func:`can_seed` holds, only each env's first episode gets its seed.
        :param limits: The most steps that each episode may last. One that is cut short ends as by a time limit, with
            ``info[CUT_SHORT]`` and without a ``Monitor``'s record.
        """
        if limits is not None and not can_limit(self.venv):
            raise ValueError(f"The episodes of this {type(self.venv).__name__} cannot be cut short.")
        self.episodes.plan(seeds, limits)

    @property
    def can_apply(self) -> bool:
        return hasattr(self._base, "apply")

    def apply(self, function: Callable[[Any, Any], Any], indices: Sequence[int] | None = None) -> list[Any]:
        """Call ``function(env, the observation that it last returned)``, in the process where each env is."""
        return self._base.apply(function, range(self.num_envs) if indices is None else indices)

    def reset(self) -> VecEnvObs:
        """Episodes are counted from 0 again."""
        base = self.venv.unwrapped
        base._seeds = self.episodes.restart(getattr(base, "_seeds", [None] * self.num_envs))
        return self.venv.reset() if self._base is None else self._leading_to(reset=self._reset_base).reset()

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        return self.step(self._actions)

    def __reduce__(self) -> tuple[Any, ...]:
        return Stepper, (self.venv, None, self.episodes, self._evaluating)  # a copy of `step` would step the old envs

    def _reset_base(self) -> VecEnvObs:
        try:
            return self._base.reset()
        except Exception as error:
            self._say_where(error)
            raise

    def _say_where(self, error: Exception) -> None:
        if self._base.failure is not None:
            add_note(error, self.episodes.describe_failure(*self._base.failure))

    def _step_whole(self, actions: Any) -> VecEnvStepReturn:
        self.episodes.begin_step()
        outcome = self.venv.step(actions)
        self.episodes.end(np.flatnonzero(outcome[2]).tolist())
        return outcome

    def _step_base(self, actions: Any) -> VecEnvStepReturn:
        base, episodes, training = self._base, self.episodes, not self._evaluating
        if self.on_actions is not None:
            self.on_actions(actions)
        start = time.perf_counter()
        try:
            observations, rewards, dones, infos = base.step_seeded(
                actions, episodes.next_seeds, episodes.begin_step(), training
            )
        except Exception as error:
            self._say_where(error)
            raise
        self.env_seconds += time.perf_counter() - start
        self.n_steps += len(dones)
        if ended := dones.nonzero()[0].tolist():
            episodes.end(ended)
        return observations, rewards.astype(np.float32) if training else rewards, dones, infos

    def _connect(self, decode: Decode | None) -> Step:
        """The function that steps through all the wrappers, with ``_step_base`` in place of the innermost VecEnv's."""
        step = self._step_base
        layers: list[Any] = _wrappers(self.venv)
        if not layers:
            if decode and isinstance(self._base, _Dummy) and all(map(_only_decodes, self._base.venv.envs)):
                return _past_wrappers(self._base, step, decode)
            return step
        if len(layers) == 1 and _steps_like(layers[0], VecHybridActionWrapper) and _sends_lists(layers[0]):
            to_native, process_step = decode or layers[0].to_native, layers[0].process_step
            if not self._evaluating and getattr(self._base, "flat_space", None) == layers[0].action_space:
                to_native = np.asarray  # a batched task decodes for itself
            return lambda actions: process_step(*step(to_native(actions)))
        sent: list[Any] = []
        return self._leading_to(step_async=sent.append, step_wait=lambda: step(sent.pop())).step

    def _leading_to(self, **methods: Any) -> VecEnv:
        """Views of the wrappers, around these methods. Each calls its own ``venv``, which is the user's to set."""
        inner = _view(self.venv.unwrapped, **methods)
        for layer in reversed(_wrappers(self.venv)):
            own: dict[str, Any] = {"venv": inner}
            if isinstance(sender := vars(layer).get("_sender"), ActionSender):
                own["_sender"] = ActionSender(inner, sender.batched)
            inner = _view(layer, **own)
        return inner


def add_note(error: BaseException, note: str) -> None:
    """Add a line to an error, and keep its type and traceback."""
    if hasattr(error, "add_note"):
        error.add_note(note)
    else:  # Python 3.10
        error.args = (*error.args, note)


class _Dummy:
    """A ``DummyVecEnv``'s envs and buffers, stepped by our loop."""

    def __init__(self, venv: DummyVecEnv):
        self.venv = venv
        self.group = EnvGroup(venv.envs, dict_to_obs(venv.observation_space, venv.buf_obs), venv.reset_infos)

    @property
    def failure(self) -> tuple[int, bool] | None:
        return self.group.failure

    def apply(self, function: Callable[[Any, Any], Any], indices: Sequence[int]) -> list[Any]:
        return self.group.apply(function, indices)

    def reset(self) -> VecEnvObs:
        observations = self.group.reset(self.venv._seeds, self.venv._options)
        self.venv._reset_seeds()
        self.venv._reset_options()
        return observations

    def step_seeded(self, actions: Any, seeds: Sequence[int | None], cuts: Container[int], copy_infos: bool) -> Outcome:
        venv = self.venv
        _, venv.buf_rews[:], venv.buf_dones[:], venv.buf_infos[:] = outcome = self.group.step(
            actions, seeds, cuts, copy_infos
        )
        return outcome


def _wrappers(venv: VecEnv) -> list[VecEnvWrapper]:
    """Outermost first."""
    return [venv, *_wrappers(venv.venv)] if isinstance(venv, VecEnvWrapper) else []


def _goes_round_venv(layer: VecEnvWrapper) -> bool:
    """Whether a wrapper keeps a VecEnv, or a method of one, anywhere but in ``venv``, and so might step that."""
    others = (value for name, value in vars(layer).items() if name != "venv")
    return any(isinstance(value, VecEnv) or isinstance(getattr(value, "__self__", None), VecEnv) for value in others)


def _view(layer: Any, **own: Any) -> Any:
    """A second object that shares all of a layer's state, apart from these attributes."""
    kind: Any = type(layer)
    view: Any = object.__new__(_with_slots(kind, tuple(own)))
    view.__dict__ = layer.__dict__
    for name, value in own.items():
        setattr(view, name, value)
    return view


@functools.cache
def _with_slots(kind: type, names: tuple[str, ...]) -> type:
    # A slot hides the shared attribute of its name. Only the original may clean up.
    return type(kind.__name__, (kind,), {"__slots__": names, "__del__": lambda self: None})


def _steps_like(env: Any, kind: type) -> bool:
    names = [name for name in STEPPING_METHODS if hasattr(kind, name)]
    same = all(getattr(type(env), name, None) is getattr(kind, name) and name not in vars(env) for name in names)
    return same and isinstance(env, kind)


def _sends_lists(wrapper: VecHybridActionWrapper) -> bool:
    return wrapper._converts and not wrapper._sender.batched


def _only_decodes(env: Any) -> bool:
    """Whether this is a ``HybridActionWrapper`` that leaves observations as they are."""
    plain = type(env) is HybridActionWrapper and env._converts and not vars(env).keys() & {"step", "reset"}
    return plain and env.observation_space == env.env.observation_space


def _past_wrappers(base: _Dummy, step_envs: Step, decode: Decode) -> Step:
    """Do the work of each env's wrapper for all envs at once."""
    wrappers: Any = base.venv.envs
    base.group.envs = [wrapper.env for wrapper in wrappers]
    finite = FiniteGuard(base.venv.observation_space, lambda index: wrappers[index]._name(index))

    def step(actions: np.ndarray) -> VecEnvStepReturn:
        observations, rewards, dones, infos = step_envs(decode(actions))
        wrappers[0]._ignored.check(infos[0])
        finite.check_batch(observations, rewards)
        for index in dones.nonzero()[0].tolist():
            finite.check(infos[index]["terminal_observation"], index=index)
        return observations, rewards, dones, infos

    return step
