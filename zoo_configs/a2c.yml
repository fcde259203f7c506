# Stock A2C with HybridPolicy, as an untuned starting point. Runs on the unmodified zoo:
#   python -m rl_zoo3.train --algo a2c --env sb3_hybrid/Platform-v0 --gym-packages sb3_hybrid \
#       --conf-file zoo_configs/a2c.yml

sb3_hybrid/Platform-v0: &base
  n_timesteps: 200_000
  policy: HybridPolicy
  vec_env_wrapper: sb3_hybrid.envs.batched
  normalize: true
  n_envs: 16
  gamma: 0.99
  n_steps: 8
  gae_lambda: 0.95
  learning_rate: lin_2e-3
  ent_coef: 0.01
  normalize_advantage: true
  policy_kwargs: {log_std_init: -1.0}

sb3_hybrid/Goal-v0: &goal
  <<: *base
  n_timesteps: 300_000
  ent_coef: 0.02

sb3_hybrid/HardGoal-v0: *goal

sb3_hybrid/CatchPoint-v0:
  <<: *base
  n_timesteps: 1_000_000
  gamma: 0.95
  ent_coef: 0.02

sb3_hybrid/HardMove4-v0: &hard_move
  <<: *base
  n_timesteps: 1_000_000
  gamma: 0.9

sb3_hybrid/HardMove6-v0: *hard_move
sb3_hybrid/HardMove8-v0: *hard_move
sb3_hybrid/HardMove10-v0: *hard_move

sb3_hybrid/Moving-v0: &moving
  <<: *base
  n_timesteps: 1_000_000

sb3_hybrid/Sliding-v0:
  <<: *moving
  n_timesteps: 3_000_000
