"""The field's benchmark tasks. Importing this package registers their ids with Gymnasium."""

import importlib
from typing import TYPE_CHECKING, Any

import gymnasium as gym

if TYPE_CHECKING:
    from sb3_hybrid.envs.batching import batched, make_batched_env

__all__ = ["batched", "make_batched_env"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that registering the ids stays cheap.
    if name in __all__:
        return getattr(importlib.import_module(f"{__name__}.batching"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def _register(name: str, entry_point: str, max_episode_steps: int | None = None, **kwargs: int) -> None:
    gym.register(
        f"sb3_hybrid/{name}-v0",
        f"{__name__}.{entry_point}",
        max_episode_steps=max_episode_steps,
        disable_env_checker=True,  # the tasks check their own actions; one wrapper less on every step
        kwargs=kwargs,
    )


# Moving, Sliding and the Goals have no truncation: their time limits are terminal states.
_register("Platform", "platform:PlatformEnv", 200)
_register("Moving", "moving:MovingEnv")
_register("Sliding", "moving:SlidingEnv")
_register("Goal", "goal:GoalEnv")
_register("HardGoal", "goal:HardGoalEnv")
_register("CatchPoint", "catch_point:CatchPointEnv", 25)
for _n in (4, 6, 8, 10):
    _register(f"HardMove{_n}", "hard_move:HardMoveEnv", 30, n=_n)
