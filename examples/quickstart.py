"""Train on Platform, save the model, and measure its success rate on fresh episodes."""

import gymnasium as gym
import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecNormalize

from sb3_hybrid import HybridPPO, SuccessEvalCallback, TrainingRecorder, evaluate

TASK, FOLDER = "sb3_hybrid/Platform-v0", "runs/quickstart"
torch.set_num_threads(1)

model = HybridPPO(
    "HybridPolicy",
    VecNormalize(make_vec_env(TASK, n_envs=16)),
    n_steps=64,
    batch_size=256,
    learning_rate=LinearSchedule(1e-3, 0, end_fraction=1),
    ent_coef_discrete=LinearSchedule(0.01, 0, end_fraction=1),
    policy_kwargs={"log_std_init": 0},
    seed=0,
    device="cpu",
)
keep_best = SuccessEvalCallback(
    make_vec_env(TASK, n_envs=10, seed=1000),
    n_eval_episodes=100,
    eval_freq=10_000,
    best_model_save_path=FOLDER,
    log_path=FOLDER,
    verbose=0,
)
model.learn(150_000, callback=[keep_best, TrainingRecorder(FOLDER)], progress_bar=True)

best = HybridPPO.load(f"{FOLDER}/best_model.zip", device="cpu")
stats = evaluate(best, gym.make(TASK), n_episodes=200, seed=2000, vec_normalize=f"{FOLDER}/best_vecnormalize.pkl")
print(f"Saved {FOLDER}/best_model.zip\n{stats}\nSuccess rate: {stats.success_rate:.3f}")
