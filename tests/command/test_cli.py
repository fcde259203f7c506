import importlib
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from sb3_hybrid_cli import main
from tests.zoo.helpers import refusal, zoo_process  # noqa: F401

ROOT = Path(__file__).parents[2]


def test_help_imports_nothing_heavy():
    code = """if True:
        import contextlib, sys, sb3_hybrid_cli
        for command in sys.argv[1:]:
            with contextlib.suppress(SystemExit):
                sb3_hybrid_cli.main([*command.split(), "--help"])
        assert not {"torch", "numpy", "sb3_hybrid"} & sys.modules.keys()
    """
    commands = ["", "train", "enjoy", "record_video", "check", "evaluate", "trace", "plot", "all_plots"]
    commands += ["plot_from_file", "push", "pull", "export", "benchmark"]
    output = subprocess.check_output([sys.executable, "-c", code, *commands], cwd=ROOT, text=True)
    assert output.count("usage: sb3-hybrid") == len(commands)


def test_zoo_help(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["train", "--zoo-help"])
    assert "--wandb-project-name" in capsys.readouterr().out


@pytest.mark.parametrize("flags", [["--seed", "1"], ["--n-jobs", "0"], ["--n-jobs", "1", "--scheduler", "x"]])
def test_bad_flags_get_one_line(capsys, flags):
    with pytest.raises(SystemExit, match="2"):
        main(["benchmark", *flags])
    (line,) = capsys.readouterr().err.splitlines()
    assert flags[0] in line


@pytest.mark.parametrize("command", [["train"], ["evaluate", "."], ["benchmark"]])
def test_a_missing_extra_is_named(monkeypatch, capsys, command):
    monkeypatch.setitem(sys.modules, "rl_zoo3", None)
    assert refusal(capsys, *command).endswith("pip install rl_zoo3")


@pytest.mark.slow
def test_wheel_holds_the_command_and_the_configs(tmp_path):
    source = tmp_path / "source"
    source.mkdir()
    for name in ("sb3_hybrid", "zoo_configs"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("sb3_hybrid_cli.py", "setup.py", "setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    # By way of the sdist, so that both are checked
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "-o", tmp_path, source], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(installed := tmp_path / "installed")

    def files(folder, pattern):
        return {path.relative_to(folder) for path in folder.rglob(pattern)}

    assert files(installed / "sb3_hybrid/zoo/configs", "*") == files(source / "zoo_configs", "*.yml")
    assert files(installed / "sb3_hybrid", "*.py") == files(source / "sb3_hybrid", "*.py")
    assert "sb3-hybrid = sb3_hybrid_cli:main" in next(installed.glob("*/entry_points.txt")).read_text()
    done = subprocess.run(
        [sys.executable, "-m", "sb3_hybrid", "train", "--env", "CartPole-v1", "--algo", "pdqn"],
        cwd=installed,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and str(installed / "sb3_hybrid/zoo/configs/template.yml") in done.stderr


@pytest.mark.parametrize(
    ("script", "command"), [("train", "train"), ("enjoy", "enjoy"), ("plots.plot_from_file", "plot_from_file")]
)
def test_every_flag_of_the_zoo_is_taken(script, command, capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", [command, "--help"])
    listed = []
    zoos = getattr(importlib.import_module(f"rl_zoo3.{script}"), command)
    for show in zoos, lambda: main([command, "--zoo-help"]):
        with pytest.raises(SystemExit):
            show()
        listed.append(set(re.findall(r"(?m)(?:^  |, )(--?[a-zA-Z][\w-]*)", capsys.readouterr().out)))
    assert len(listed[0]) > 20 and listed[0] - listed[1] <= {"--num-threads"}
