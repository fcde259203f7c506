"""The file that holds a shared agent's evaluation."""

import json

from sb3_hybrid.evaluation import EpisodeStats
from sb3_hybrid.evaluation.episodes.metrics import MetricRule
from sb3_hybrid.evaluation.episodes.statistics import finite_or_none
from sb3_hybrid.files import formats

RESULTS = "results.json"


def write_results(
    stats: EpisodeStats, measured: MetricRule, env_id: str | None, timesteps: int, deterministic: bool
) -> bytes:
    setting = {"env_id": env_id, "timesteps": int(timesteps), "deterministic": bool(deterministic)}
    results = {"format_version": formats.HUB_RESULTS.version, **setting, **stats.to_dict()}
    if stats.metrics:
        results["metric_reductions"] = {name: measured.sources[name][1] for name in stats.metrics}
        results["cost_limits"] = {name: finite_or_none(limit) for name, limit in measured.limits.items()}
    return json.dumps(results, indent=1, allow_nan=False).encode() + b"\n"
