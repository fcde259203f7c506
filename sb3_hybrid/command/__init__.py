"""What each ``sb3-hybrid`` command does. ``sb3_hybrid_cli`` has the arguments; nothing here is public."""

import importlib
from argparse import Namespace

from sb3_hybrid.utils.extras import require

# Each command is the function of its name in one of these modules
_MODULES = {
    "zoo.launcher": ["train"],
    "zoo.pulling": ["pull"],
    "command.enjoy": ["enjoy", "record_video"],
    "command.inspection": ["check", "evaluate", "trace", "plot"],
    "command.zoo_plots": ["all_plots", "plot_from_file"],
    "command.publishing": ["push", "export"],
    "benchmarking.runner": ["benchmark"],
}


def run(args: Namespace) -> int:
    """Return the exit status."""
    if args.command not in ("check", "plot"):
        require("rl_zoo3", "zoo")
    if args.command in ("benchmark", "all_plots", "plot_from_file"):
        require("matplotlib", "zoo")
    (module,) = (name for name, commands in _MODULES.items() if args.command in commands)
    return getattr(importlib.import_module(f"sb3_hybrid.{module}"), args.command)(args) or 0
