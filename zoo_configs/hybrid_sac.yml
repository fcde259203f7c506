# HybridSAC. Run with: sb3-hybrid train --algo hybrid_sac --env sb3_hybrid/Platform-v0
# Goal and Hard Goal are tuned, and Platform lightly. The other entries are untuned starting points.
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
  updates_per_step: 0.0625
  entropy_in_target: false
  policy_kwargs: {net_arch: [64, 64]}

# The trap in both Goals is to shoot at once. Only short kicks lead to goals, and they are a tenth of the kick's range.
sb3_hybrid/Goal-v0: &goal
  <<: *base
  n_timesteps: 300_000
  learning_starts: 10_000
  train_freq: 2
  updates_per_step: 0.125
  policy_delay: 2
  target_update_interval: 1
  gamma: 0.99
  tau: 0.05
  learning_rate: lin_1e-3
  critic_learning_rate: lin_4e-3
  # Parameters start wide, and random options keep kicks coming until they pay
  ent_coef_continuous: auto_0.3
  target_entropy_continuous: lin_-0.3_-2.5
  exploration_initial_eps: 1.0
  exploration_fraction: 0.3
  # The prior makes two random options in three a kick
  policy_kwargs: {net_arch: [128, 128], n_critics: 1, critic_parameter_gain: 5, option_prior: [4, 1, 1]}

sb3_hybrid/HardGoal-v0:
  <<: *goal
  learning_starts: 20_000
  ent_coef_continuous: auto_2
  exploration_fraction: 0.5
  # These two keep eleven options about as cheap as three
  exact_target: false
  policy_delay: 4
  policy_kwargs:
    net_arch: [128, 128]
    n_critics: 1
    critic_parameter_gain: 5
    option_prior: [20, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1]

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
