"""``sb3-hybrid benchmark``: from its flags to runs and a report."""

import re
from argparse import Namespace
from collections.abc import Sequence

from sb3_hybrid.benchmarking.plan import Protocol, Run, Sweep, plan_runs
from sb3_hybrid.benchmarking.report import write_report
from sb3_hybrid.benchmarking.results import load_results, result_of
from sb3_hybrid.benchmarking.runner import run_benchmark
from sb3_hybrid.benchmarking.summary import check_curve, check_reference
from sb3_hybrid.evaluation.episodes.metrics import parse_metric_flags
from sb3_hybrid.zoo.config import Config, parse_overrides


def benchmark(args: Namespace) -> None:
    if args.report_only:
        print(write_report(args.output, args.curve, args.reference))
        return
    runs = _plan(args)
    # Now, rather than after hours of training
    expected = [*map(result_of, runs), *load_results(args.output).values()]
    check_curve(args.curve, expected)
    check_reference(args.reference, expected)
    run_benchmark(
        runs, args.output, n_jobs=args.n_jobs, scheduler=args.scheduler, curve=args.curve, reference=args.reference
    )


def _plan(args: Namespace) -> list[Run]:
    if args.n_evaluations == 0 and not args.final:
        raise ValueError("With --n-evaluations 0 there is no best checkpoint to score. Add --final.")
    overrides = parse_overrides(args.hyperparams)
    if args.n_timesteps is not None:
        overrides["n_timesteps"] = args.n_timesteps
    sweep, train_at = None if args.sweep is None else _sweep(args.sweep), None
    if args.train_at is not None:
        if sweep is None:
            raise ValueError("--train-at is a value of the swept argument. Add a sweep, such as --sweep users=5,10,20.")
        train_at = parse_overrides([f"{sweep.key}:{args.train_at}"])
    return plan_runs(
        args.algos,
        args.envs,
        args.seeds,
        Protocol(args.n_evaluations, args.eval_episodes, args.test_episodes, args.stochastic, args.final, train_at),
        conf_dir=args.conf_dir,
        overrides=overrides,
        gym_packages=args.gym_packages,
        device=args.device,
        variants=_variants(args.variant),
        rules=args.rules,
        env_kwargs=parse_overrides(args.env_kwargs),
        sweep=sweep,
        metrics=parse_metric_flags(args.metrics),
        keep_models=args.keep_models,
    )


def _variants(flags: Sequence[Sequence[str]]) -> dict[str, Config]:
    variants = {}
    for label, *changes in flags:
        if not changes or not label or label in variants:
            raise ValueError(
                f"--variant {label}: give a label of its own, then its changes, as in: --variant myopic gamma:0.5"
            )
        variants[label] = parse_overrides(changes)
    return variants


def _sweep(text: str) -> Sweep:
    match = re.fullmatch(r"\s*(\w+)\s*[=:]\s*([^;]+)", text)
    if match is None:
        raise ValueError(f"Cannot read --sweep {text!r}. Write KEY=A,B,C with commas, such as battery=5,10,20.")
    key, listed = match.groups()
    values = parse_overrides([f"{key}:[{listed}]"])[key]
    return Sweep(key, [None if value == "None" else value for value in values])
