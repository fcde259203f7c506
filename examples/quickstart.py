"""Train on Platform, save the model, and measure its success rate on fresh episodes."""

import torch

from sb3_hybrid import HybridPPO, SuccessEvalCallback, TrainingRecorder, evaluate

TASK, FOLDER = "sb3_hybrid/Platform-v0", "runs/quickstart"
torch.set_num_threads(1)

model = HybridPPO("HybridPolicy", TASK, preset="auto", seed=0)
print(f"Update path: {model.update_path}")
evaluations = SuccessEvalCallback(TASK, log_path=FOLDER, verbose=0)
model.learn(100_000, callback=[evaluations, TrainingRecorder(FOLDER)], progress_bar=True)
model.save(f"{FOLDER}/model")

stats = evaluate(HybridPPO.load(f"{FOLDER}/model"), TASK, n_episodes=200, seed=2000)
print(f"Saved {FOLDER}/model.zip\n{stats}\nSuccess rate: {stats.success_rate:.3f}")
