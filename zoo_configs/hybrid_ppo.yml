# HybridPPO. Run with: sb3-hybrid train --algo hybrid_ppo --env sb3_hybrid/Platform-v0
# `lin_x` decays linearly from x to 0 over the run; `lin_x_y_f` goes from x to y within the share f of it.

sb3_hybrid/Platform-v0: &base
  n_timesteps: 200_000
  policy: HybridPolicy
  vec_env_wrapper: sb3_hybrid.envs.batched
  normalize: true
  n_envs: 32
  n_steps: 32
  batch_size: 256
  n_epochs: 10
  gamma: 0.99
  learning_rate: lin_1e-3
  ent_coef_discrete: lin_0.01
  policy_kwargs: {log_std_init: 0.0}

sb3_hybrid/Goal-v0: &goal
  <<: *base
  n_timesteps: 300_000
  gamma: 1.0
  learning_rate: lin_3e-3
  ent_coef_discrete: lin_0.2

sb3_hybrid/HardGoal-v0:
  <<: *goal
  gamma: 0.99
  ent_coef_discrete: lin_0.1
  # Kicking starts as likely as the ten shots together
  policy_kwargs: {log_std_init: 0.0, option_prior: [10, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1]}

sb3_hybrid/CatchPoint-v0:
  <<: *base
  n_timesteps: 1_000_000
  n_envs: 64
  n_epochs: 4
  gamma: 0.9
  gae_lambda: 0.7
  max_grad_norm: 5
  learning_rate: lin_3e-3
  ent_coef_discrete: lin_0.1
  ent_coef_continuous: lin_0.01
  # Moving starts eight times as likely as grabbing
  policy_kwargs: "dict(log_std_init=-0.7, option_prior=[8, 1], activation_fn=nn.ReLU)"

sb3_hybrid/HardMove4-v0: &hard_move
  <<: *base
  n_timesteps: 1_000_000
  n_envs: 64
  n_epochs: 2
  gamma: 0.9
  learning_rate: lin_3e-3
  ent_coef_discrete: lin_0.02
  policy_kwargs: {log_std_init: -0.5}

sb3_hybrid/HardMove6-v0:
  <<: *hard_move
  # With less, the agent settles on four of the six fastest directions
  ent_coef_discrete: lin_0.4

sb3_hybrid/HardMove8-v0: &many_options
  <<: *hard_move
  n_steps: 64
  n_epochs: 1

sb3_hybrid/HardMove10-v0: *many_options

# Entropy weights that end below 0 sharpen the policy, so that its likeliest actions do not get stuck
sb3_hybrid/Moving-v0:
  <<: *base
  n_timesteps: 1_000_000
  n_envs: 128
  batch_size: 512
  n_epochs: 6
  gamma: 0.995
  gae_lambda: 0.7
  clip_range: 0.3
  max_grad_norm: 5
  learning_rate: lin_3e-3
  ent_coef_discrete: lin_0.05_-0.02_0.7
  ent_coef_continuous: lin_0.03_-0.02_0.7
  policy_kwargs: "dict(log_std_init=0.0, activation_fn=nn.ReLU, net_arch=dict(pi=[64, 64], vf=[128, 128]))"

sb3_hybrid/Sliding-v0:
  <<: *base
  n_timesteps: 3_000_000
  n_envs: 128
  n_steps: 64
  batch_size: 1024
  n_epochs: 4
  gamma: 0.997
  learning_rate: lin_5e-3
  ent_coef_discrete: lin_0.02_-0.03
  # Braking starts as likely as the other two options together
  policy_kwargs: >-
    dict(log_std_init=0.0, option_prior=[1, 1, 2], activation_fn=nn.ReLU, net_arch=dict(pi=[64, 64], vf=[128, 128]))
