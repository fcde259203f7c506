# The baseline: stock PPO with MlpPolicy on the wrapped env, so that a choice is an argmax over Gaussian floats.
# Run with: sb3-hybrid train --algo ppo_argmax --env sb3_hybrid/Platform-v0
# Each entry won a random search, and then changes to its best, over rollout and batch sizes, epochs, the learning rate,
# gamma, gae_lambda, ent_coef, clipping, the starting noise and the activation.

sb3_hybrid/Platform-v0: &base
  n_timesteps: 200_000
  policy: MlpPolicy
  vec_env_wrapper: sb3_hybrid.envs.batched
  normalize: true
  n_envs: 64
  n_steps: 16
  batch_size: 256
  n_epochs: 16
  gamma: 0.99
  gae_lambda: 0.95
  learning_rate: lin_1e-3
  ent_coef: 0.02
  policy_kwargs: {log_std_init: -1.2}

sb3_hybrid/Goal-v0: &goal
  <<: *base
  n_timesteps: 3_000_000
  n_steps: 64
  batch_size: 1024
  n_epochs: 4
  gamma: 0.997
  learning_rate: lin_3e-3
  ent_coef: 0.01
  policy_kwargs: {log_std_init: 0.0}

sb3_hybrid/HardGoal-v0: *goal

sb3_hybrid/CatchPoint-v0:
  <<: *base
  n_timesteps: 1_000_000
  n_steps: 32
  n_epochs: 8
  gae_lambda: 0.7
  learning_rate: lin_1.5e-3
  ent_coef: 0.01
  policy_kwargs: "dict(log_std_init=-0.7, activation_fn=nn.ReLU)"

sb3_hybrid/HardMove4-v0: &hard_move
  <<: *base
  n_timesteps: 1_000_000
  n_steps: 128
  batch_size: 1024
  n_epochs: 4
  gamma: 0.9
  gae_lambda: 0.7
  clip_range: 0.3
  learning_rate: lin_7e-4
  ent_coef: 0.0
  policy_kwargs: "dict(log_std_init=-0.5, activation_fn=nn.ReLU)"

sb3_hybrid/HardMove6-v0: *hard_move
sb3_hybrid/HardMove8-v0: *hard_move
sb3_hybrid/HardMove10-v0: *hard_move

sb3_hybrid/Moving-v0:
  <<: *base
  n_timesteps: 1_000_000
  n_steps: 64
  batch_size: 512
  n_epochs: 8
  gamma: 0.997
  gae_lambda: 0.9
  clip_range: 0.3
  max_grad_norm: 5
  learning_rate: lin_2e-3
  ent_coef: 0.0
  policy_kwargs: "dict(log_std_init=-0.2, activation_fn=nn.ReLU)"

sb3_hybrid/Sliding-v0:
  <<: *base
  n_timesteps: 3_000_000
  n_steps: 128
  batch_size: 1024
  n_epochs: 4
  gamma: 0.997
  learning_rate: lin_5e-3
  ent_coef: 0.0
  policy_kwargs: "dict(log_std_init=0.0, activation_fn=nn.ReLU)"
