import pytest

from sb3_hybrid.evaluation import recorder
from tests.zoo.helpers import zoo_process  # noqa: F401


@pytest.fixture
def no_plots(monkeypatch):
    """Drawing takes longer than a tiny run does."""
    monkeypatch.setattr(recorder, "draw", lambda *_: None)
    monkeypatch.setattr(recorder, "save_figure", lambda *_: None)
