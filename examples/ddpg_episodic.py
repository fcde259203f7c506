"""DDPG on Platform: a long warm-up, then one update for every four steps at the end of each episode."""

import gymnasium as gym

from sb3_hybrid import HybridDDPG, SuccessEvalCallback, evaluate

ENV_ID = "sb3_hybrid/Platform-v0"

model = HybridDDPG(
    "HybridPolicy",
    ENV_ID,
    learning_starts=5_000,
    train_freq=(1, "episode"),
    updates_per_step=0.25,
    learning_rate=1e-3,
    critic_learning_rate=3e-3,
    batch_size=128,
    gamma=0.95,
    tau=0.02,
    policy_kwargs={"net_arch": [64, 64]},
    seed=0,
)
stop_on_success = SuccessEvalCallback(gym.make(ENV_ID), eval_freq=(500, "episode"), stop_at_success=0.9)
model.learn(100_000, callback=stop_on_success)
print(f"After {model.num_timesteps} steps:", evaluate(model, gym.make(ENV_ID), n_episodes=200, seed=1000))
