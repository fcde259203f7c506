"""The field's benchmark tasks. Importing this package registers their ids with Gymnasium."""

import gymnasium as gym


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
