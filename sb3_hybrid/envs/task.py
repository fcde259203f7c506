"""What every bundled task shares: the shape of its dynamics, and the Gymnasium env that runs them."""

import functools
import math
import operator
import reprlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces

State = tuple[float, ...]
#: The next state, the reward, whether the episode terminated, whether in success, and the ticks simulated.
Transition = tuple[State, float, bool, bool, int]
# An env whose steps have many ticks is compiled after this many, so that a brief use never waits for Numba
PYTHON_TICKS = 5_000


class Dynamics(NamedTuple):
    """
    The rules of a task, as functions of a flat tuple of floats.

    They run both as plain Python and compiled, so they and all that they call keep to
    Numba's subset: floats, tuples, the ``math`` module and single draws from the generator.
    """

    #: ``start(rng)`` draws the first state of an episode.
    start: Callable[[np.random.Generator], State]
    #: ``step(state, choice, parameter, settings, rng)``. No task reads more than the first parameter of an option.
    step: Callable[[State, int, float, Sequence[float], np.random.Generator], Transition]
    #: ``observe(state)`` gives the observation.
    observe: Callable[[State], tuple[float, ...]]


def box(ranges: Sequence[tuple[float, float]]) -> spaces.Box:
    """A float32 vector with one ``(low, high)`` pair per element."""
    low, high = np.array(ranges, dtype=np.float32).reshape(-1, 2).T
    return spaces.Box(low, high)


def one_box_per_option(*options: Sequence[tuple[float, float]]) -> spaces.Tuple:
    """The action space of a choice among options, each given by the ranges of its parameters."""
    return spaces.Tuple((spaces.Discrete(len(options)), spaces.Tuple(box(ranges) for ranges in options)))


def read_start(options: dict[str, Any], name: str, default: Any, limit: float = math.inf) -> Any:
    """A reset option as a float or a list of floats, in the shape of its default and within ±limit."""
    if name not in options:
        return default
    try:
        value = np.asarray(options[name], dtype=np.float64)
        if value.shape == np.shape(default) and np.all(np.isfinite(value) & (np.abs(value) <= limit)):
            return value.tolist()
    except (TypeError, ValueError):
        pass
    expected = "an [x, y] pair of finite numbers" if np.ndim(default) else "a finite number"
    within = f" within ±{limit:g}" if math.isfinite(limit) else ""
    raise ValueError(f"The reset option {name!r} must be {expected}{within}, not {options[name]!r}.")


@functools.cache
def _compiled_step(dynamics: Dynamics) -> Callable[..., Transition]:
    try:
        from sb3_hybrid.envs.kernel import compile_single_step
    except ImportError:  # the steps are the same in Python, and a model says why Numba is missing
        return dynamics.step
    return compile_single_step(dynamics)


class TaskEnv(gym.Env[np.ndarray, Any], ABC):
    """
    A Gymnasium env that runs a task's `Dynamics`.

    :param observation_space: The task's observations.
    :param action_space: A choice, and the parameters of all its options.
    :param render_mode: ``"rgb_array"`` or None.
    """

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    active_when = "by_position"

    dynamics: ClassVar[Dynamics]
    #: The numbers that tell apart the variants that share these dynamics.
    settings: tuple[float, ...] = ()
    #: The keys that ``reset(options=...)`` accepts.
    reset_options: ClassVar[tuple[str, ...]] = ()
    #: Whether a step runs many ticks of the simulation, counted in ``info["ticks"]``.
    reports_ticks: ClassVar[bool] = False
    _ticks = 0

    def __init__(self, observation_space: spaces.Box, action_space: spaces.Tuple, render_mode: str | None) -> None:
        if render_mode not in (None, "rgb_array"):
            raise ValueError(f'render_mode must be "rgb_array" or None, not {render_mode!r}.')
        self.observation_space = observation_space
        self.action_space = action_space
        self.render_mode = render_mode
        self.state: State = ()

        parameters: Any = action_space[1]
        self._boxed = isinstance(parameters, spaces.Tuple)  # otherwise a single Box, with one element per option
        #: How many parameters each option has.
        self.parameter_counts: list[int] = (
            [own.shape[0] for own in parameters] if self._boxed else [1] * parameters.shape[0]
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Start an episode. Values in ``options`` take the place of the random ones."""
        super().reset(seed=seed)
        state = self.dynamics.start(self.np_random)
        if options:
            if unknown := [name for name in options if name not in self.reset_options]:
                accepted = f"Use any of {list(self.reset_options)}" if self.reset_options else "It takes none"
                raise ValueError(f"{type(self).__name__} does not know the reset options {unknown}. {accepted}.")
            state = self._place(state, options)
        self.state = state
        return np.array(self.dynamics.observe(state), np.float32), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        """Play ``(choice, parameters)``. Only the chosen option's parameters are read."""
        choice, parameter = self.read_action(action)
        _, step, observe = self.dynamics
        if self.reports_ticks and self._ticks > PYTHON_TICKS and self._has_own_noise():
            step = _compiled_step(self.dynamics)
        self.state, reward, terminated, success, ticks = step(
            self.state, choice, parameter, self.settings, self.np_random
        )
        self._ticks += ticks
        info = {"is_success": success, "ticks": ticks} if self.reports_ticks else {"is_success": success}
        return np.array(observe(self.state), np.float32), reward, terminated, False, info

    def _has_own_noise(self) -> bool:
        """To replay a recording, users replace ``draw_noise``, which compiled code would not see."""
        step = self.dynamics.step
        return getattr(step.__globals__.get("draw_noise"), "__module__", None) == step.__module__

    def render(self) -> Any:
        """The current state as an RGB image, or None without a render mode."""
        if self.render_mode is None:
            gym.logger.warn('There is nothing to render: make the env with render_mode="rgb_array".')
            return None
        return self._draw()

    def _place(self, state: State, options: dict[str, Any]) -> State:
        """A random first state, changed as the reset options ask."""
        return state

    @abstractmethod
    def _draw(self) -> np.ndarray:
        """A picture of the current state."""

    def read_action(self, action: Any) -> tuple[int, float]:
        """The choice and its first parameter (0 if it has none), as Python numbers."""
        counts = self.parameter_counts
        try:
            choice, parameters = action
            choice = operator.index(choice)
            n_entries = len(parameters)
        except (TypeError, ValueError):
            raise self._malformed(action) from None
        if not 0 <= choice < len(counts):
            raise ValueError(f"{type(self).__name__} has no option {choice}. Choose from 0 to {len(counts) - 1}.")
        try:
            own = parameters[choice] if self._boxed else (parameters[choice],)
            well_formed = n_entries == len(counts) and len(own) == counts[choice]
            first = float(own[0]) if counts[choice] else 0.0
            finite = math.isfinite(first) and (counts[choice] < 2 or all(map(math.isfinite, own)))
        except (TypeError, ValueError, LookupError):
            well_formed = False
        if not well_formed:
            raise self._malformed(action)
        if not finite:
            raise ValueError(
                f"The parameters of option {choice} must be finite, not {parameters[choice]!r}. "
                "If they come from a policy, it has diverged: lower the learning rate or normalise the rewards."
            )
        return choice, first

    def _malformed(self, action: Any) -> ValueError:
        counts = self.parameter_counts
        parameters = f"one array per option, of sizes {counts}" if self._boxed else f"an array of size {len(counts)}"
        hint = " To play flat arrays, wrap the env in HybridActionWrapper." if isinstance(action, np.ndarray) else ""
        return ValueError(
            f"{type(self).__name__} takes a pair (choice, parameters): an integer, then {parameters}. "
            f"It got {reprlib.repr(action)}.{hint}"
        )
