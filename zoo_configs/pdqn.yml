# PDQN. Run with: sb3-hybrid train --algo pdqn --env sb3_hybrid/Platform-v0
# Platform is lightly tuned. The other entries are untuned starting points.
# `lin_x` decays linearly from x to 0 over the run, and `lin_x_y` from x to y.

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
  updates_per_step: 0.1
  policy_kwargs: {net_arch: [64, 64]}

sb3_hybrid/Goal-v0: &goal
  <<: *base
  n_timesteps: 300_000
  learning_starts: 10_000
  gamma: 0.99
  policy_kwargs: {net_arch: [128, 128], option_prior: [8, 1, 1]}

sb3_hybrid/HardGoal-v0:
  <<: *goal
  policy_kwargs: {net_arch: [128, 128], option_prior: [30, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1]}

sb3_hybrid/CatchPoint-v0: &long
  <<: *base
  n_timesteps: 1_000_000
  learning_starts: 20_000
  policy_kwargs: {net_arch: [128, 128]}

sb3_hybrid/HardMove4-v0: &hard_move
  <<: *long
  gamma: 0.9

sb3_hybrid/HardMove6-v0: *hard_move

# Every update values all 256 or 1,024 options, so these use small batches and are still slow
sb3_hybrid/HardMove8-v0: &many_options
  <<: *hard_move
  batch_size: 32
  policy_kwargs: {net_arch: [64, 64]}

sb3_hybrid/HardMove10-v0: *many_options

sb3_hybrid/Moving-v0: &moving
  <<: *long
  gamma: 0.99

sb3_hybrid/Sliding-v0:
  <<: *moving
  n_timesteps: 3_000_000
