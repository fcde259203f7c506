"""The commands of docs/study.md, with small budgets."""

import csv
import glob
import re
import shlex
import shutil
from pathlib import Path

import pytest

from sb3_hybrid.benchmarking import runner
from sb3_hybrid.benchmarking.worker import execute
from tests.zoo.helpers import run

ROOT = Path(__file__).parents[2]
SMALL = {
    "benchmark": "-n 128 -params n_envs:2 n_steps:32 batch_size:32 --seeds 0 --n-evaluations 2 --eval-episodes 1 "
    "--test-episodes 3",
    "evaluate": "--episodes 2",
}


@pytest.mark.filterwarnings("ignore:An observation is far outside")
def test_it_goes_from_an_env_file_to_tables_and_figures(tmp_path, monkeypatch):
    shutil.copy(ROOT / "examples/envs/microgrid.py", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(runner, "run_locally", lambda runs, _: ((each, execute(each)) for each in runs))
    page = (ROOT / "docs/study.md").read_text(encoding="utf-8")
    for line in "".join(re.findall(r"```bash\n(.*?)```", page, re.DOTALL)).replace("\\\n", "").splitlines():
        _, command, *words = shlex.split(line, comments=True)
        run(command, *(glob.glob(word)[0] if "*" in word else word for word in words), *SMALL.get(command, "").split())

    with open("study/results.csv", newline="") as file:
        rows = {row["algorithm"]: row for row in csv.DictReader(file)}
    assert list(rows) == ["hybrid_ppo", "myopic_rule", "rule", "random"]
    assert rows["random"]["reference"] == "rule" and float(rows["random"]["return_difference"]) < 0
    assert float(rows["random"]["fuel"]) > 0
    written = ["study/results.tex", "study/differences.tex", "study/curves.pdf", "batteries/sweep.pdf", "fuel.pdf"]
    assert all(Path(name).is_file() for name in [*written, "day.csv", "day.png"])
