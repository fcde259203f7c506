from types import SimpleNamespace

import pytest

from sb3_hybrid.tools.checking import random_play, survey


@pytest.fixture(autouse=True)
def shorter_survey(request, monkeypatch):
    """The toy envs show their faults early. The slow tests keep the real budget."""
    if not request.node.get_closest_marker("slow"):
        monkeypatch.setattr(survey, "WANTED_STEPS", 1_000)
        monkeypatch.setattr(survey, "MAX_STEPS", 3_000)
        monkeypatch.setattr(survey, "MAX_EPISODES", 300)


@pytest.fixture(autouse=True)
def stopped_clock(monkeypatch):
    """So that no result depends on the machine's speed."""
    monkeypatch.setattr(random_play, "time", SimpleNamespace(monotonic=lambda: 0.0))
