from pathlib import Path

import pytest

from sb3_hybrid.files.run_files import statistics_of


@pytest.mark.parametrize(
    ("weights", "statistics"),
    [
        ("best_model.zip", "best_vecnormalize.pkl"),
        ("best_model_64_steps.zip", "best_vecnormalize_64_steps.pkl"),
        ("rl_model_64_steps.zip", "rl_model_vecnormalize_64_steps.pkl"),
        ("autosave.zip", "autosave_vecnormalize.pkl"),
        ("Depot-1.5-v0.zip", "Depot-1.5-v0/vecnormalize.pkl"),
    ],
)
def test_each_model_has_its_own_statistics(weights, statistics):
    assert statistics_of(Path("run", weights)) == Path("run", statistics)
