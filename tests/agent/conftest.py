import pickle
import sys

import cloudpickle
import pytest
import torch as th

from sb3_hybrid import HybridPPO
from tests.agent.cases import Toy, make_model
from tests.hub_stand_in import stand_in_hub


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    """In every test, so that none can reach the real Hub or the user's token."""
    monkeypatch.setattr("time.sleep", lambda seconds: None)  # the client waits between retries
    with stand_in_hub(tmp_path) as hub:
        yield hub


@pytest.fixture
def model():
    return make_model(HybridPPO, Toy())


@pytest.fixture
def no_unpickling(monkeypatch):
    def guarded(load):
        def refuse(*args, **kwargs):
            # Compiled code is read from this machine's own cache
            if not sys._getframe(1).f_globals["__name__"].startswith(("numba.", "sb3_hybrid.utils.compiling")):
                pytest.fail("Something was unpickled")
            return load(*args, **kwargs)

        return refuse

    def forbid():
        for module, name in [(pickle, "load"), (pickle, "loads"), (cloudpickle, "loads"), (th, "load")]:
            monkeypatch.setattr(module, name, guarded(getattr(module, name)))

    return forbid
