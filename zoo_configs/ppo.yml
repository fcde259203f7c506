# Stock PPO with HybridPolicy. Runs on the unmodified zoo:
#   python -m rl_zoo3.train --algo ppo --env sb3_hybrid/Platform-v0 --gym-packages sb3_hybrid --conf-file zoo_configs/ppo.yml

sb3_hybrid/Platform-v0: &base
  n_timesteps: 200_000
  policy: HybridPolicy
  vec_env_wrapper: sb3_hybrid.envs.batched
  normalize: true
  n_envs: 16
  n_steps: 64
  batch_size: 256
  n_epochs: 10
  gamma: 0.99
  learning_rate: lin_1e-3
  ent_coef: 0.005
  policy_kwargs: {log_std_init: 0.0}

sb3_hybrid/Goal-v0:
  <<: *base
  n_timesteps: 300_000
  gamma: 1.0
  learning_rate: lin_3e-3
  ent_coef: 0.02

sb3_hybrid/HardGoal-v0:
  <<: *base
  n_timesteps: 300_000
  learning_rate: lin_3e-3
  ent_coef: 0.02
  # Kicking starts as likely as the ten shots together
  policy_kwargs: {log_std_init: 0.0, option_prior: [10, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1]}

sb3_hybrid/CatchPoint-v0:
  <<: *base
  n_timesteps: 1_000_000
  gamma: 0.95
  learning_rate: lin_3e-3
  ent_coef: 0.02
  policy_kwargs: {log_std_init: -0.7}

sb3_hybrid/HardMove4-v0: &hard_move
  <<: *base
  n_timesteps: 1_000_000
  gamma: 0.9
  learning_rate: lin_3e-3
  ent_coef: 0.01
  policy_kwargs: {log_std_init: -0.5}

sb3_hybrid/HardMove6-v0: *hard_move
sb3_hybrid/HardMove8-v0: *hard_move
sb3_hybrid/HardMove10-v0: *hard_move

sb3_hybrid/Moving-v0: &moving
  <<: *base
  n_timesteps: 1_000_000
  n_envs: 64
  ent_coef: 0.0

sb3_hybrid/Sliding-v0:
  <<: *moving
  n_timesteps: 3_000_000
