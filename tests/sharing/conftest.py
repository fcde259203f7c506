import pytest

from sb3_hybrid import HybridPPO
from tests.hub_stand_in import stand_in_hub
from tests.sharing.cases import Toy, make_model


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    """In every test, so that none can reach the real Hub or the user's token."""
    monkeypatch.setattr("time.sleep", lambda seconds: None)  # the client waits between retries
    with stand_in_hub(tmp_path) as hub:
        yield hub


@pytest.fixture
def model():
    return make_model(HybridPPO, Toy())
