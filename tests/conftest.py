import os

import pytest

# One thread a process: small networks are faster so, and results repeat exactly.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[variable] = "1"


@pytest.fixture(autouse=True)
def seeded_generators():
    """So that no test depends on which ones ran before it."""
    from stable_baselines3.common.utils import set_random_seed  # only now that the thread count is set

    set_random_seed(0)
