# Stock DDPG with HybridPolicy. Every entry is an untuned starting point. Runs on the unmodified zoo:
#   python -m rl_zoo3.train --algo ddpg --env sb3_hybrid/Platform-v0 --gym-packages sb3_hybrid \
#       --conf-file zoo_configs/ddpg.yml

sb3_hybrid/Platform-v0: &base
  n_timesteps: 100_000
  policy: HybridPolicy
  vec_env_wrapper: sb3_hybrid.envs.batched
  normalize: true
  n_envs: 32
  learning_starts: 3_000
  batch_size: 128
  gamma: 0.95
  tau: 0.03
  learning_rate: lin_2e-3
  train_freq: 1
  gradient_steps: 4
  noise_type: normal
  noise_std: 0.5
  policy_kwargs: {net_arch: [64, 64]}

sb3_hybrid/Goal-v0: &goal
  <<: *base
  n_timesteps: 300_000
  learning_starts: 10_000
  gamma: 0.99
  policy_kwargs: {net_arch: [128, 128]}

sb3_hybrid/HardGoal-v0: *goal

sb3_hybrid/CatchPoint-v0: &long
  <<: *base
  n_timesteps: 1_000_000
  learning_starts: 20_000
  policy_kwargs: {net_arch: [128, 128]}

sb3_hybrid/HardMove4-v0: &hard_move
  <<: *long
  gamma: 0.9

sb3_hybrid/HardMove6-v0: *hard_move
sb3_hybrid/HardMove8-v0: *hard_move
sb3_hybrid/HardMove10-v0: *hard_move

sb3_hybrid/Moving-v0: &moving
  <<: *long
  gamma: 0.99

sb3_hybrid/Sliding-v0:
  <<: *moving
  n_timesteps: 3_000_000
