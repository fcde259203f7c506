"""What Optuna tries for each of our algorithms. The values are written as in a config."""

from collections.abc import Callable

from optuna.trial import BaseTrial

from sb3_hybrid.zoo.config import Config


def _ppo(trial: BaseTrial) -> Config:
    return {
        "gamma": _gamma(trial),
        "learning_rate": f"lin_{_log_uniform(trial, 'learning_rate', 1e-4, 1e-2)}",
        "ent_coef_discrete": f"lin_{_log_uniform(trial, 'ent_coef_discrete', 1e-3, 0.3)}",
        "n_steps": trial.suggest_categorical("n_steps", [64, 128, 256]),
        "batch_size": trial.suggest_categorical("batch_size", [64, 128, 256, 512]),
        "n_epochs": trial.suggest_categorical("n_epochs", [4, 10, 20]),
        "gae_lambda": trial.suggest_categorical("gae_lambda", [0.8, 0.9, 0.95, 0.98]),
        "clip_range": trial.suggest_categorical("clip_range", [0.1, 0.2, 0.3]),
        "policy_kwargs": {
            "net_arch": [trial.suggest_categorical("width", [64, 128])] * 2,
            "log_std_init": trial.suggest_float("log_std_init", -2, 0, step=0.25),
        },
    }


def _off_policy(trial: BaseTrial) -> Config:
    return {
        "gamma": _gamma(trial),
        "learning_rate": _log_uniform(trial, "learning_rate", 1e-4, 3e-3),
        "critic_learning_rate": _log_uniform(trial, "critic_learning_rate", 1e-4, 3e-3),
        "tau": _log_uniform(trial, "tau", 2e-3, 0.05),
        "batch_size": trial.suggest_categorical("batch_size", [64, 128, 256]),
        "policy_kwargs": {"net_arch": [trial.suggest_categorical("width", [64, 128, 256])] * 2},
    }


def _sac(trial: BaseTrial) -> Config:
    return _off_policy(trial) | {
        "target_entropy_discrete": _log_uniform(trial, "target_entropy_discrete", 0.03, 0.6),
        "target_entropy_continuous": trial.suggest_float("target_entropy_continuous", -3, -0.5, step=0.25),
        "entropy_in_target": trial.suggest_categorical("entropy_in_target", [False, True]),
    }


def _deterministic(trial: BaseTrial) -> Config:
    return _off_policy(trial) | {
        "exploration_noise": _log_uniform(trial, "exploration_noise", 0.03, 0.5),
        "exploration_fraction": _log_uniform(trial, "exploration_fraction", 0.05, 0.5),
        "exploration_final_eps": _log_uniform(trial, "exploration_final_eps", 0.01, 0.2),
    }


def _gamma(trial: BaseTrial) -> float:
    return round(1 - _log_uniform(trial, "one_minus_gamma", 1e-3, 0.15), 5)


def _log_uniform(trial: BaseTrial, name: str, low: float, high: float) -> float:
    return float(f"{trial.suggest_float(name, low, high, log=True):.3g}")


SEARCH_SPACES: dict[str, Callable[[BaseTrial], Config]] = {
    "hybrid_ppo": _ppo,
    "hybrid_sac": _sac,
    "hybrid_td3": _deterministic,
    "hybrid_ddpg": _deterministic,
    "pdqn": _deterministic,
}
