"""What each ``sb3-hybrid`` command does with its arguments. Each imports only what it needs."""

from argparse import Namespace

from sb3_hybrid._extras import require


def benchmark(args: Namespace) -> None:
    require("rl_zoo3", "zoo")
    require("matplotlib", "zoo")
    from sb3_hybrid.benchmarking.benchmark import run_benchmark
    from sb3_hybrid.benchmarking.plan import Protocol, plan_runs
    from sb3_hybrid.benchmarking.report import write_report
    from sb3_hybrid.zoo.config import parse_overrides

    if args.report_only:
        print(write_report(args.output))
        return
    overrides = parse_overrides(args.hyperparams)
    if args.n_timesteps is not None:
        overrides["n_timesteps"] = args.n_timesteps
    runs = plan_runs(
        args.algos,
        args.envs,
        args.seeds,
        Protocol(args.n_evaluations, args.eval_episodes, args.test_episodes),
        conf_dir=args.conf_dir,
        overrides=overrides,
        gym_packages=args.gym_packages,
        device=args.device,
    )
    run_benchmark(runs, args.output, n_jobs=args.n_jobs, scheduler=args.scheduler)
