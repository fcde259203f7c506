"""How training and evaluation step a VecEnv, and say which seed each episode starts from."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import mtrand
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from sb3_hybrid.actions import HybridActionWrapper, VecHybridActionWrapper
from sb3_hybrid.actions.wrappers.discovery import VecEnvReader
from sb3_hybrid.stepping.episodes import Episodes
from sb3_hybrid.stepping.vec_env import LocalVecEnv, SeededVecEnv

Decode = Callable[[np.ndarray], Any]


def can_seed(venv: VecEnv) -> bool:
    """Whether each episode can be given a seed. Not so in a ``SubprocVecEnv``, or a VecEnv that steps its own way."""
    base = venv.unwrapped
    return hasattr(type(base), "next_seeds") or (
        _is_stock(base, DummyVecEnv) and all(map(_steps_only_its_venv, _wrappers(venv)))
    )


def can_reset_early(venv: VecEnv) -> bool:
    """A ``Monitor`` may forbid it."""
    return not VecEnvReader(venv).has("allow_early_resets") or all(venv.get_attr("allow_early_resets"))


class Stepper(VecEnvWrapper):
    """
    Steps a VecEnv, counts its episodes, and seeds them.

    Only our own VecEnvs seed every episode. So for the length of each call, one of them with the same envs takes the
    place of a ``DummyVecEnv``, beneath the user's wrappers.

    :param evaluating: See :attr:`SeededVecEnv.evaluating`.
    """

    def __init__(self, venv: VecEnv, evaluating: bool = False):
        super().__init__(venv)
        #: The plan of seeds, which may be replaced. Unless :func:`can_seed` holds, only a reset of all envs follows it.
        self.episodes = Episodes(self.num_envs)
        #: Whether every ``reset`` of an env gets its seed. Otherwise only one before the first step does, as in SB3,
        #: and later ones get the luck that it stands for.
        self.always_passes_seeds = False
        self.has_stepped = False
        #: The innermost VecEnv that is stepped.
        self.base: Any = venv.unwrapped
        self._top: Any = venv
        self._holder: VecEnvWrapper | None = None
        self._decode: Decode | None = None
        self._evaluating, self._can_seed = evaluating, can_seed(venv)
        self._layers = _layers(venv)
        if self._can_seed and type(self.base) is DummyVecEnv:
            self._replace_dummy(self.base)

    def serves(self, venv: VecEnv) -> bool:
        """Whether this is its VecEnv, with the wrappers and envs that it had."""
        return _layers(venv) == self._layers

    def use_decoder(self, decode: Decode | None) -> None:
        """:param decode: A quicker ``decode_batch`` for the env's action space, if that needs no masks or bounds."""
        self._decode = decode if _decodes_actions(self._top) else None
        if self._decode and getattr(self._top.venv, "flat_space", None) == self.action_space:
            self._decode = np.asarray  # a batched task decodes for itself

    def _replace_dummy(self, dummy: DummyVecEnv) -> None:
        envs: list[Any] = dummy.envs
        if self.venv is not dummy:
            self.base, self._holder = LocalVecEnv(envs), _wrappers(self.venv)[-1]
        elif not self._evaluating and all(_only_decodes(env, dummy) for env in envs):
            self.base = LocalVecEnv([env.env for env in envs])
            self._top = VecHybridActionWrapper(self.base, **envs[0]._saved_kwargs)  # which does the work of them all
        else:
            self.base = self._top = LocalVecEnv(envs)
        self.base.reset_infos = dummy.reset_infos

    @property
    def can_apply(self) -> bool:
        return isinstance(self.base, SeededVecEnv)

    def reset(self) -> VecEnvObs:
        """Episodes are counted from 0 again."""
        own, base = self.venv.unwrapped, self.base
        pending = getattr(own, "_seeds", [None] * self.num_envs)
        passes = self.always_passes_seeds or not self.has_stepped or any(seed is not None for seed in pending)
        seeds = self.episodes.restart(pending)
        if own is not base:
            base._options = own._options
            own._reset_seeds()
            own._reset_options()
        if not self._can_seed:
            base._seeds = seeds if passes else pending
            return self._top.reset()
        base._seeds, base.passes_seeds = seeds, passes
        return self._call(self._top.reset)

    def step(self, actions: Any) -> VecEnvStepReturn:
        outcome = self._call(self._step_decoded if self._decode else self._top.step, actions)
        # Swapping np.random for an env's drops the normal number that it has in store, and saving that is slow.
        # So it is dropped wherever the envs are, or action noise would depend on n_workers.
        mtrand.set_bit_generator(mtrand.get_bit_generator())
        self.has_stepped = True
        self.episodes.step(np.asarray(outcome[2]).nonzero()[0].tolist())
        return outcome

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        return self.step(self._actions)

    def __reduce__(self) -> tuple[Any, ...]:
        return _resumed, (self.venv, self._evaluating, self.episodes)  # a compiled decoder cannot be copied

    def _step_decoded(self, actions: np.ndarray) -> VecEnvStepReturn:
        self._top.step_async_native(self._decode(actions))  # type: ignore[misc]
        return self._top.step_wait()

    def _call(self, method: Callable[..., Any], *actions: Any) -> Any:
        if not self._can_seed:
            return method(*actions)
        base, holder = self.base, self._holder
        base.next_seeds, base.evaluating = self.episodes.next_seeds, self._evaluating
        base.passes_next_seeds = self.always_passes_seeds
        if holder is not None:
            dummy, holder.venv = holder.venv, base
        try:
            return method(*actions)
        except Exception as error:
            if self.can_apply and (failure := base.group.failure):
                add_note(error, self.episodes.describe_failure(failure[0], failure[1], stepping=bool(actions)))
            raise
        finally:
            base.next_seeds, base.evaluating, base.passes_next_seeds, base.passes_seeds = None, False, False, True
            if holder is not None:
                holder.venv = dummy


def _resumed(venv: VecEnv, evaluating: bool, episodes: Episodes) -> Stepper:
    stepper = Stepper(venv, evaluating)
    stepper.episodes = episodes
    return stepper


def add_note(error: BaseException, note: str) -> None:
    """Add a line to an error, and keep its type and traceback."""
    if hasattr(error, "add_note"):
        error.add_note(note)
    else:  # Python 3.10
        error.args = (*error.args, note)


def _wrappers(venv: VecEnv) -> list[VecEnvWrapper]:
    """Outermost first."""
    return [venv, *_wrappers(venv.venv)] if isinstance(venv, VecEnvWrapper) else []


def _layers(venv: VecEnv) -> list[Any]:
    base: Any = venv.unwrapped
    return [*_wrappers(venv), base, base.num_envs, *(base.envs if isinstance(base, DummyVecEnv) else ())]


def _steps_only_its_venv(layer: VecEnvWrapper) -> bool:
    """False if a wrapper keeps a VecEnv, or a method of one, anywhere but in ``venv``, and so might step that."""
    others = (getattr(value, "__self__", value) for name, value in vars(layer).items() if name != "venv")
    return not any(isinstance(value, VecEnv) for value in others)


def _is_stock(env: Any, kind: type) -> bool:
    return type(env) is kind and not vars(env).keys() & {"reset", "step", "step_async", "step_wait"}


def _decodes_actions(venv: Any) -> bool:
    own = getattr(type(venv), "step_async", None) is VecHybridActionWrapper.step_async
    return own and venv.action_space != venv.venv.action_space


def _only_decodes(env: Any, venv: VecEnv) -> bool:
    """Whether this is a ``HybridActionWrapper`` that leaves observations as they are."""
    if not _is_stock(env, HybridActionWrapper) or env.observation_space != env.env.observation_space:
        return False
    return env.env.action_space != env.action_space == venv.action_space
