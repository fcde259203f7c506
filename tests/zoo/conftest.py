import signal

import pytest

from sb3_hybrid.evaluation.callbacks import recorder
from tests.zoo.helpers import TINY_PPO, train, zoo_process  # noqa: F401


@pytest.fixture
def no_plots(monkeypatch):
    """Drawing takes longer than a tiny run does."""
    monkeypatch.setattr(recorder, "draw", lambda *_: None)
    monkeypatch.setattr(recorder, "save_figure", lambda *_: None)


@pytest.fixture(autouse=True)
def ctrl_c_is_heard():
    """A test run in the background starts with it ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A normalised run on a raw env, whose best model is from before its end."""
    logs = tmp_path_factory.mktemp("logs")
    config = TINY_PPO | {"normalize": True, "n_timesteps": 2048, "n_epochs": 4, "learning_rate": "lin_0.01"}
    train(logs, config | {"ent_coef_discrete": "lin_0.01"}, "--eval-freq", 256, "--save-freq", 1000)
    return logs / "hybrid_ppo" / "Cue-v0_1"
