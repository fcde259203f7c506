"""``train``: the zoo's run folder, with the best model by success, its normalisation and the training plot."""

import math
import os
import shlex
import shutil
import sys
import warnings
from pathlib import Path
from typing import Any

import optuna
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import ProgressBarCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_hybrid.evaluation import SuccessEvalCallback, TrainingRecorder
from sb3_hybrid.files import run_files
from sb3_hybrid.files.writing import check_writable
from sb3_hybrid.zoo.config import WRAPPER, Config, env_wrappers, find_config, with_metrics, with_needed_wrapper
from sb3_hybrid.zoo.config_checks import check_config
from sb3_hybrid.zoo.experiment import Experiment
from sb3_hybrid.zoo.registry import algorithm_class, is_same_env
from sb3_hybrid.zoo.runs import SavedRun, new_run_folder
from sb3_hybrid.zoo.training.autosave import Autosave
from sb3_hybrid.zoo.training.monitor_files import MonitorFiles
from sb3_hybrid.zoo.training.stopping import StopOnSignal, close_env
from sb3_hybrid.zoo.tuning.objective import Objective
from sb3_hybrid.zoo.tuning.trials import run_trial, with_trial

# What a continued run takes over from the earlier one, if their scores can be compared
_HISTORY = (run_files.TRAINING_LOG, run_files.EVALUATIONS, run_files.BEST_MODEL, run_files.BEST_STATISTICS)
# Settings that shape the networks, which a trained model keeps
_FIXED_IN_MODEL = ("policy", "policy_kwargs", "preset", "normalize")


class Training(Experiment):
    """Sets a run up, and trains it or tunes it."""

    def setup_experiment(self) -> tuple[BaseAlgorithm, Config] | None:
        self._earlier = self._open_earlier_run()
        self.settings = self._read_settings()
        try:
            return super().setup_experiment()
        except BaseException:
            if self._owns_folder:  # `enjoy` would take it for the latest run
                shutil.rmtree(self.save_path, ignore_errors=True)
            raise

    def _open_earlier_run(self) -> SavedRun | None:
        if self.continue_training and self.optimize_hyperparameters:
            raise ValueError("-i continues one model, and -optimize trains new ones. Use one of them.")
        if not self.continue_training or not any(Path(self.trained_agent).parent.glob(f"*/{run_files.ARGUMENTS}")):
            return None
        earlier = SavedRun(Path(self.trained_agent))
        if earlier.algo != self.algo:
            raise ValueError(f"{self.trained_agent} was trained with {earlier.algo}. Pass --algo {earlier.algo}.")
        return earlier

    @property
    def _same_env(self) -> SavedRun | None:
        """The earlier run, unless its model is being moved to another env."""
        return self._earlier if self._earlier and is_same_env(self._earlier.env_id, self.env_name.gym_id) else None

    @property
    def _same_task(self) -> SavedRun | None:
        """The earlier run, if its scores mean what this run's will."""
        if (earlier := self._same_env) is None:
            return None
        before = (earlier.env_kwargs, earlier.eval_env_kwargs, _scoring(earlier.config))
        now = (self.env_kwargs or {}, self.eval_env_kwargs or {}, _scoring(self.settings))
        return earlier if before == now else None

    def _read_settings(self) -> Config:
        if self.args.conf_file is None and (earlier := self._same_env):
            config, source = dict(earlier.config), str(earlier.folder)
        else:
            config, source = find_config(self.algo, self.env_name.gym_id, self.args.conf_file)
        print(f"Config: {source}")
        if self.trial_id is not None:
            if not (self.storage and self.study_name):
                raise ValueError("--trial-id needs the study too. Add --storage and --study-name.")
            params = self.load_trial(self.storage, self.study_name, self.trial_id, convert=False)
            config = with_trial(config, self.algo, params)
        config |= self.custom_hyperparams or {}
        if self.n_timesteps > 0:
            config["n_timesteps"] = self.n_timesteps
        if self.env_kwargs:
            config["env_kwargs"] = self.env_kwargs
        if self.args.n_workers is not None:
            config["n_workers"] = self.args.n_workers
        config = check_config(config, algorithm_class(self.algo), f"{source}, {self.env_name.gym_id}")
        return with_metrics(with_needed_wrapper(config, self.algo, self.env_name.gym_id), self.args.metrics)

    def create_log_folder(self) -> None:
        if self.optimize_hyperparameters:
            check_writable(self.log_path)
            return
        if self.args.uuid:
            check_writable(self.save_path)
        else:
            self.save_path = str(new_run_folder(Path(self.log_folder), self.algo, self.env_name.gym_id))
        self._owns_folder = True
        self.params_path = os.path.join(self.save_path, self.env_name)
        os.mkdir(self.params_path)
        if earlier := self._same_task:
            for name in _HISTORY:
                if (earlier.folder / name).is_file():
                    shutil.copy(earlier.folder / name, self.save_path)
        elif self._earlier:
            print(f"The task differs from that of {self._earlier.folder}, so its scores and best model stay behind.")

    def _maybe_normalize(self, env: VecEnv, eval_env: bool) -> VecEnv:
        if self._earlier is None:
            expected = Path(self.trained_agent).parent / self.env_name / run_files.STATISTICS  # where the zoo looks
            if self.continue_training and self.normalize and not eval_env and not expected.exists():
                warnings.warn(
                    f"{self.trained_agent} is not in a run folder, so normalisation starts afresh. "
                    f"If the model has statistics of its own, copy them to {expected}.",
                    stacklevel=2,
                )
            return super()._maybe_normalize(env, eval_env)
        statistics = self._earlier.statistics()
        if (statistics is not None) != bool(self.normalize):
            was = self._earlier.config.get("normalize", False)
            raise ValueError(f"{self.trained_agent} was trained with 'normalize: {was}'. Set that in the config too.")
        if statistics is None:
            return env
        normalized = VecNormalize.load(str(statistics), env)
        normalized.action_space = env.action_space  # the file holds the earlier env's action space
        if eval_env:
            normalized.training = normalized.norm_reward = False
        return normalized

    def _load_pretrained_agent(self, hyperparams: Config, env: VecEnv) -> BaseAlgorithm:
        model = algorithm_class(self.algo).load(
            self.trained_agent,
            env,
            self.device,
            seed=self.seed,
            tensorboard_log=self.tensorboard_log,
            verbose=self.verbose,
            **{key: value for key, value in hyperparams.items() if key not in _FIXED_IN_MODEL},
        )
        buffer = Path(self.trained_agent).with_name(run_files.REPLAY_BUFFER)
        if isinstance(model, OffPolicyAlgorithm) and buffer.is_file() and self._wants_earlier_buffer():
            print(f"Loading {buffer}")
            model.load_replay_buffer(buffer, self.truncate_last_trajectory)
        return model

    def _wants_earlier_buffer(self) -> bool:
        """An unfinished run has a buffer that nobody asked for, which is of use only if little has changed."""
        if self._earlier is None or self._earlier.args.get("save_replay_buffer"):
            return True
        return self._same_task is not None and self._earlier.config.get("n_envs", 1) == self.n_envs

    def create_callbacks(self) -> None:
        if self.optimize_hyperparameters:
            return
        folder, metrics = Path(self.save_path), self.settings.get("metrics")
        keywords = [key for name in ("reset_keywords", "info_keywords") for key in self.monitor_kwargs.get(name, ())]
        self._monitors = MonitorFiles(folder, self.env_name.gym_id, keywords)
        self._recorder = TrainingRecorder(folder, save_interval=math.inf, metrics=metrics)
        self._evaluation = None
        if self.eval_freq > 0:
            self._evaluation = SuccessEvalCallback(
                self.create_eval_env(),
                n_eval_episodes=self.n_eval_episodes,
                eval_freq=self.eval_freq,
                log_path=folder,
                best_model_save_path=folder,
                deterministic=self.deterministic_eval,
                verbose=self.verbose,
                metrics=metrics,
            )
        if self.show_progress:
            self.callbacks.append(ProgressBarCallback())

    def _last_step(self, model: BaseAlgorithm, start: int) -> int:
        return start + self.n_timesteps

    def learn(self, model: BaseAlgorithm) -> None:
        """Train, and save what there is however training ends."""
        start = model.num_timesteps if self._same_env else 0  # unlike in the zoo, a continued run goes on counting
        end = self._last_step(model, start)
        autosave, stop = self._create_autosave(first_step=end - self.n_timesteps), StopOnSignal()
        autosave.init_callback(model)
        # An evaluation may be long, so the work is recorded and saved before it
        callbacks = [*self.callbacks, self._monitors, self._recorder, autosave, self._evaluation, stop]
        with stop.listening():
            try:
                with stop.interruptible():
                    model.learn(max(end - start, 0), list(filter(None, callbacks)), **self._learn_options(model))
            except (KeyboardInterrupt, Exception) as error:
                # A signal also ends the processes of the envs, which shows here as a broken pipe
                if isinstance(error, KeyboardInterrupt) or stop.received is not None:
                    self._save_interrupted(model, autosave)
                    return
                if model.num_timesteps > start:
                    autosave.save_after_error()
                    print(f"Training failed at step {model.num_timesteps}. {self._how_to_resume}")
                raise
            else:
                print(f"Saving to {self.save_path}")
                autosave.save_last(f"{self.env_name}.zip", finished=True)
            finally:
                self._close(model)

    def _create_autosave(self, first_step: int) -> Autosave:
        every = max(self.save_freq // self.n_envs, 1) * self.n_envs
        checkpoints = range(first_step + every, sys.maxsize, every) if self.save_freq > 0 else range(0)
        return Autosave(Path(self.save_path), self._recorder, self.eval_freq, checkpoints, self.save_replay_buffer)

    def _close(self, model: BaseAlgorithm) -> None:
        self._monitors.close()
        if model.env is not None:
            close_env(model.env)
        if self._evaluation is not None:
            close_env(self._evaluation.eval_env)

    def _learn_options(self, model: BaseAlgorithm) -> dict[str, Any]:
        options: dict[str, Any] = {"reset_num_timesteps": self._same_env is None}
        if self.log_interval != -1:
            options["log_interval"] = self.log_interval if self.log_interval >= 0 else None
        if self._same_env and isinstance(model, OffPolicyAlgorithm) and not model.replay_buffer.size():  # type: ignore[union-attr]
            # The buffer was not saved, so fill it again before learning from it
            usual = min(model.learning_starts, self.n_timesteps // 30) if self.settings.get("preset") else 100
            model.learning_starts = model.num_timesteps + self.settings.get("learning_starts", usual)
        return options

    def _save_interrupted(self, model: BaseAlgorithm, autosave: Autosave) -> None:
        try:
            autosave.save_last(f"{self.env_name}.zip", finished=False)
        finally:
            for callback in (self._recorder, *self.callbacks):
                if callback.n_calls:
                    callback.on_training_end()
        print(f"Interrupted, and saved at step {model.num_timesteps}. {self._how_to_resume}")

    @property
    def _how_to_resume(self) -> str:
        return f"To finish the run: sb3-hybrid train --resume {shlex.quote(self.save_path)}"

    def hyperparameters_optimization(self) -> None:
        self._objective = Objective(self.args.objective, self.settings)
        print(f"Objective: {self._objective}")
        if self._objective.sign < 0:
            print(f"A trial's value is minus its mean. To maximise instead: --objective max:{self._objective.name}")
        stop = StopOnSignal(patience=0)
        with stop.listening(), stop.interruptible():  # the zoo then reports the trials so far
            super().hyperparameters_optimization()

    def objective(self, trial: optuna.Trial) -> float:
        return run_trial(self, trial, self._objective)


def _scoring(config: Config) -> tuple[list[Any], Config]:
    """What a config adds to the env that may change a model's score: the user's wrappers, and limits on cost."""
    return [wrapper for wrapper in env_wrappers(config) if wrapper != WRAPPER], config.get("cost_limits") or {}
