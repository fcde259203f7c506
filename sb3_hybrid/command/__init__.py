"""What each ``sb3-hybrid`` command does. ``sb3_hybrid_cli`` has the arguments; nothing here is public."""

import importlib
from argparse import Namespace

from sb3_hybrid.utils.extras import require

# Each command is the function of its name in one of these modules
_MODULES = {
    "train": ["train"],
    "enjoy": ["enjoy", "record_video"],
    "inspection": ["check", "evaluate", "trace", "plot"],
    "zoo_plots": ["all_plots", "plot_from_file"],
    "publishing": ["push", "pull", "export"],
    "benchmark": ["benchmark"],
}


def run(args: Namespace) -> int:
    """Return the exit status."""
    if args.command not in ("check", "plot"):
        require("rl_zoo3", "zoo")
    if args.command in ("benchmark", "all_plots", "plot_from_file"):
        require("matplotlib", "zoo")
    (module,) = (name for name, commands in _MODULES.items() if args.command in commands)
    return getattr(importlib.import_module(f"{__name__}.{module}"), args.command)(args) or 0
