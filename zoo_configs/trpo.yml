# Stock TRPO with HybridPolicy, as an untuned starting point. Runs on the unmodified zoo:
#   python -m rl_zoo3.train --algo trpo --env sb3_hybrid/Platform-v0 --gym-packages sb3_hybrid \
#       --conf-file zoo_configs/trpo.yml

sb3_hybrid/Platform-v0: &base
  n_timesteps: 200_000
  policy: HybridPolicy
  vec_env_wrapper: sb3_hybrid.envs.batched
  normalize: true
  n_envs: 16
  gamma: 0.99
  n_steps: 128
  batch_size: 256
  n_critic_updates: 10
  target_kl: 0.02
  learning_rate: 0.001
  policy_kwargs: {log_std_init: -0.5}

sb3_hybrid/Goal-v0: &goal
  <<: *base
  n_timesteps: 300_000

sb3_hybrid/HardGoal-v0: *goal

sb3_hybrid/CatchPoint-v0:
  <<: *base
  n_timesteps: 1_000_000
  gamma: 0.95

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
