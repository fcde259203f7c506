# A config for your own env. Copy this file, edit it, and run:
#
#   sb3-hybrid train --algo hybrid_ppo --env MyRobot-v0 --gym-packages my_envs --conf-file my_config.yml
#
# where my_envs.py calls gymnasium.register("MyRobot-v0", ...). The example's spaces are:
#
#   action_space = Dict(
#       verb=Discrete(3),                 # 0: wait, 1: walk, 2: throw
#       heading=Box(-3.14, 3.14, (1,)),
#       power=Box(0, inf, (1,)),
#   )
#   observation_space = Box(...)          # and the env has action_masks()

MyRobot-v0:                   # the env's id, or `default` for any env
  n_timesteps: 200_000
  policy: HybridPolicy

  # Our algorithms need no wrapper unless you give it options, or the env has masks or Tuple observations.
  # Stock algorithms always need it. With no options, write: env_wrapper: sb3_hybrid.HybridActionWrapper
  env_wrapper:
    - sb3_hybrid.HybridActionWrapper:
        # Which leaves matter for which options. Quote paths that look like numbers, such as "1.0".
        # For a Discrete(K) beside K parameter spaces, write: active_when: by_position
        active_when:
          heading: {verb: [1, 2]}
          power: {verb: [2]}
        # Limits for elements that have none. They may also narrow a finite range.
        bounds:
          power: [0, 10]

  # Masks travel in the observation, under "action_mask", and must not be normalised. So list the other keys:
  # a Box observation gets the key "observation". Without masks, write: normalize: true
  normalize:
    norm_obs_keys: [observation]

  n_envs: 8
  n_steps: 128
  batch_size: 256
  gamma: 0.99
  learning_rate: lin_1.0e-3   # falls linearly to 0
  # hybrid_ppo only (stock algorithms take a constant ent_coef). Raise it if one option wins too early.
  ent_coef_discrete: lin_0.02
  policy_kwargs:
    net_arch: [64, 64]
    log_std_init: -0.5
