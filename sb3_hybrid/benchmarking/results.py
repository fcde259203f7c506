"""The result of a run, and its JSON file."""

import json
import re
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sb3_hybrid.evaluation.records.storage import reading
from sb3_hybrid.files.formats import BENCHMARK_RESULT
from sb3_hybrid.files.writing import atomic_write

if TYPE_CHECKING:  # reading results does not need the zoo
    from sb3_hybrid.benchmarking.plan import Run

#: The content of a file. That of a failed run has ``error``, and that of a finished one ``test`` and ``curve``.
Result = dict[str, Any]

_PATTERN = "*/*/seed-*.json"
_IDENTITY = {"algo", "env_id", "seed", "setup", "config", "protocol"}
_ADDED_IN_VERSION_2: Result = {"metrics": {}, "variant": "", "sweep": None, "rule": None}


def result_of(run: "Run", **outcome: Any) -> Result:
    return {
        "version": BENCHMARK_RESULT.version,
        "algo": run.algo,
        "env_id": run.env_id,
        "seed": run.seed,
        "setup": run.setup,
        "config": run.config,
        "protocol": {name: value for name, value in asdict(run.protocol).items() if value is not None},
        "env_seeds": run.seeds,
        "device": run.device,
        "metrics": run.metrics,
        "variant": run.variant,
        "sweep": run.sweep,
        "rule": run.rule,
        **outcome,
    }


def failures(job: list["Run"], error: str, traceback: str | None = None) -> list[Result]:
    return [result_of(run, error=" ".join(error.split()), traceback=traceback) for run in job]


def result_path(folder: Path, run: "Run") -> Path:
    """Each setup has a folder of its own, so a run made with another config is neither reused nor replaced."""
    task, agent = (re.sub(r"[^\w.-]", "-", name) for name in (env_name(run.env_id), short_name(run.algo)))
    return folder / task / f"{agent}-{run.setup}" / f"seed-{run.seed}.json"


def short_name(name: str) -> str:
    """The name of a rule, without the module or file that it is in."""
    return name.rpartition(":")[2]


def env_name(env_id: str, qualified: bool = False) -> str:
    """The name of a class or an id. That of a function, such as ``make``, says little, so it comes with its file's."""
    source, _, name = env_id.rpartition(":")
    module = re.split(r"[./\\]", source.removesuffix(".py"))[-1]
    if module and name in ("make", "make_env"):
        return module
    return f"{module}.{name}" if module and (qualified or (name.isidentifier() and name.islower())) else name


def holds_results(folder: Path) -> bool:
    """Whether this is a benchmark's folder."""
    return folder.is_dir() and any(folder.glob(_PATTERN))


def save_result(path: Path, result: Result) -> None:
    with atomic_write(path) as file:
        file.write(json.dumps(result, indent=1).encode() + b"\n")


def load_results(folder: Path) -> dict[Path, Result]:
    """Every result in a benchmark's folder."""
    results = {}
    for path in sorted(folder.glob(_PATTERN)):
        with reading(path, "the result of a benchmark run"):
            result = results[path] = _ADDED_IN_VERSION_2 | json.loads(path.read_bytes())
            BENCHMARK_RESULT.check(result["version"], path)
            if missing := (_IDENTITY if "error" in result else _IDENTITY | {"test", "curve"}) - result.keys():
                raise KeyError(missing)
    return results
