"""A short run on ViZDoom's Deathmatch as it comes; real play takes millions of steps. Needs: pip install vizdoom"""

import gymnasium as gym
from vizdoom import gymnasium_wrapper  # noqa: F401  (registers the id)

from sb3_hybrid import HybridActionWrapper, HybridPPO

# Its three continuous buttons are declared up to the float32 limit, so they need bounds
env = HybridActionWrapper(gym.make("VizdoomDeathmatch-v1", frame_skip=4), bounds={"continuous": (-10, 10)})
print(env.action_space)
HybridPPO("HybridPolicy", env, n_steps=128, batch_size=64, n_epochs=1, seed=0, verbose=1).learn(256)
env.close()
