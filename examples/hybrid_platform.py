"""Train on the published Platform env as it comes. Needs: pip install hybrid-platform"""

import gym_platform  # noqa: F401  (registers the id)
import gymnasium as gym
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_hybrid import HybridActionWrapper, HybridPPO, evaluate


def make_env() -> gym.Env:
    # The wrapper also turns the Tuple observation into a Dict with the keys "0" and "1"
    return HybridActionWrapper(gym.make("Platform-v0"), active_when="by_position")


env = VecNormalize(make_vec_env(make_env, n_envs=8), norm_obs_keys=["0"])
print(env.action_space)
model = HybridPPO("HybridPolicy", env, n_steps=128, batch_size=256, learning_rate=1e-3, ent_coef=0.01, seed=0)
# The env has no success flag, but a return of 1 means that the runner finished
print("Before:", evaluate(model, make_env(), n_episodes=50, seed=1000, success=0.999))
model.learn(30_000)
print("After:", evaluate(model, make_env(), n_episodes=50, seed=1000, success=0.999))
