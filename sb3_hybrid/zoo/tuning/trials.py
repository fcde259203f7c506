"""``train -optimize``: the zoo's Optuna study, with our search spaces and objectives."""

import math
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import optuna
from rl_zoo3 import ALGOS, exp_manager
from rl_zoo3.hyperparams_opt import HYPERPARAMS_CONVERTER, HYPERPARAMS_SAMPLER
from rl_zoo3.utils import get_callback_list
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import unwrap_vec_normalize

from sb3_hybrid.evaluation import SuccessEvalCallback
from sb3_hybrid.zoo.config import Config
from sb3_hybrid.zoo.config_checks import build_objects
from sb3_hybrid.zoo.experiment import Experiment
from sb3_hybrid.zoo.training.stopping import close_env
from sb3_hybrid.zoo.tuning.objective import Objective
from sb3_hybrid.zoo.tuning.search_spaces import SEARCH_SPACES

_SAME_SEARCH_SPACE = {"ppo_argmax": "ppo"}


def run_trial(experiment: Experiment, trial: optuna.Trial, objective: Objective) -> float:
    """Train with sampled settings on top of the config's, and return the value of the last evaluation."""
    _check_study(trial.study, objective)
    sampled = _sample(experiment, trial)
    if experiment.algo in SEARCH_SPACES:
        trial.set_user_attr("config", sampled)
    arguments = _merge(experiment._hyperparams, sampled | build_objects(sampled))
    logs = experiment.optimization_log_path
    folder = None if logs is None else Path(logs, f"trial_{trial.number}")

    n_envs = 1 if experiment.algo == "ars" else experiment.n_envs
    with ExitStack() as envs:
        envs.callback(close_env, env := experiment.create_envs(n_envs, no_log=True))
        envs.callback(close_env, eval_env := experiment.create_eval_env())
        if "gamma" in arguments and (normalizer := unwrap_vec_normalize(env)) is not None:
            normalizer.gamma = arguments["gamma"]
        verbose = experiment.verbose if experiment.verbose > 1 else 0
        seed = (experiment.seed + trial.number) % 2**32
        model = ALGOS[experiment.algo](env=env, seed=seed, verbose=verbose, device=experiment.device, **arguments)
        experiment.pretrain(model)
        reporter = _Reporter(trial, objective)
        # The callback adds the last evaluation by itself
        eval_freq = math.ceil(experiment.n_timesteps / experiment.n_evaluations) if experiment.n_evaluations != 1 else 0
        evaluation = SuccessEvalCallback(
            eval_env,
            callback_after_eval=reporter,
            n_eval_episodes=experiment.n_eval_episodes,
            eval_freq=eval_freq,
            log_path=folder,
            best_model_save_path=folder,
            deterministic=experiment.deterministic_eval,
            verbose=0,
            warn=False,
            metrics=objective.metrics,
        )
        try:
            callbacks = get_callback_list({"callback": experiment.specified_callbacks})
            model.learn(experiment.n_timesteps, [*callbacks, evaluation])
        except (ValueError, AssertionError) as error:
            # Some settings diverge, but a mistake in the command would fail every trial
            if str(error).startswith("metrics:"):
                raise
            raise optuna.TrialPruned(str(error)) from error
    if reporter.pruned:
        raise optuna.TrialPruned
    return reporter.value


def with_trial(config: Config, algo: str, params: dict[str, Any]) -> Config:
    """A config, changed as a finished trial changed it."""
    if algo in SEARCH_SPACES:
        return _merge(config, SEARCH_SPACES[algo](optuna.trial.FixedTrial(params)))
    return _merge(config, HYPERPARAMS_CONVERTER[_SAME_SEARCH_SPACE.get(algo, algo)](params))


def _check_study(study: optuna.Study, objective: Objective) -> None:
    """Trials that were scored in different ways cannot be ranked together."""
    has_values = any(trial.value is not None for trial in study.get_trials(deepcopy=False))
    stored = study.user_attrs.get("objective", str(Objective(None, {})) if has_values else str(objective))
    if stored != str(objective):
        raise ValueError(
            f"The study {study.study_name!r} is set to {stored}, not to {objective}. Give another --study-name."
        )
    study.set_user_attr("objective", stored)


def _sample(experiment: Experiment, trial: optuna.Trial) -> Config:
    if experiment.algo in SEARCH_SPACES:
        return SEARCH_SPACES[experiment.algo](trial)
    sampler = HYPERPARAMS_SAMPLER.get(_SAME_SEARCH_SPACE.get(experiment.algo, experiment.algo))
    if sampler is None:
        raise ValueError(f"The zoo has no search space for {experiment.algo}. Tune another algorithm.")
    her = {
        "using_her_replay_buffer": experiment.settings.get("replay_buffer_class") == "HerReplayBuffer",
        "her_kwargs": experiment._hyperparams.get("replay_buffer_kwargs", {}),
    }
    return sampler(trial, experiment.n_actions, experiment.n_envs, her)


def _merge(config: Config, sampled: Config) -> Config:
    """Where the zoo would replace ``policy_kwargs``, keep those that were not sampled."""
    kept = config.get("policy_kwargs") or {}
    if isinstance(kept, str):
        kept = eval(kept, dict(vars(exp_manager)))  # as the zoo reads it
    return config | sampled | {"policy_kwargs": kept | sampled.get("policy_kwargs", {})}


class _Reporter(BaseCallback):
    """Tells Optuna of each evaluation, and stops a trial that its pruner gives up on."""

    parent: SuccessEvalCallback

    def __init__(self, trial: optuna.Trial, objective: Objective) -> None:
        super().__init__()
        self.trial = trial
        self.objective = objective
        self.value = math.nan
        self.pruned = False

    def _on_step(self) -> bool:
        stats = self.parent.last_stats
        assert stats is not None
        self.value = self.objective.value(stats)
        self.trial.set_user_attr("success_rate", stats.success_rate)
        self.trial.set_user_attr("mean_return", stats.returns.mean)
        for key, statistic in stats.metrics.items():
            self.trial.set_user_attr(f"metrics/{key}", statistic.mean)
        self.trial.report(self.value, self.n_calls)
        # A trial that has used up its steps has nothing to gain from pruning
        self.pruned |= self.num_timesteps < self.model._total_timesteps and self.trial.should_prune()
        return not self.pruned
