"""The README, the manual, the examples and the shape of the package."""

import ast
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import sb3_hybrid

ROOT = Path(__file__).parents[1]
# A module may import from its own layer and from those before it
LAYERS = [
    {"files", "utils"},
    {"actions"},
    {"envs", "distributions"},
    {"policies", "buffers", "stepping"},
    {"backends"},
    {"fast"},
    {"algorithms", "evaluation"},
    {"tools"},
    {"agent"},
    {"hub", "onnx"},
    {"zoo"},
    {"benchmarking"},
    {"command"},
]


def python_blocks(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL))


def run_page(page, max_steps=None):
    code, names = python_blocks(page), {}
    exec(re.sub(r"learn\([\d_]+", f"learn({max_steps}", code) if max_steps else code, names)
    return names


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_readme_example_runs_and_learns():
    names = run_page("README.md")
    assert sb3_hybrid.evaluate(names["model"], names["env"], 50, seed=0).success_rate > 0.9


def test_the_tutorial_runs_and_learns(capsys):
    assert run_page("docs/own-env.md")["stats"].success_rate >= 0.9
    table = re.search(r"```text\n(.*?)```", (ROOT / "docs/own-env.md").read_text(encoding="utf-8"), re.DOTALL)[1]
    assert table in capsys.readouterr().out


def test_the_on_policy_page_runs():
    assert isinstance(run_page("docs/on-policy.md", max_steps=1)["env"], sb3_hybrid.HybridActionWrapper)


@pytest.mark.filterwarnings("ignore:The limit")
@pytest.mark.parametrize("page", ["preset", "off-policy", "cost-limits", "explain-and-pretrain", "entities", "teams"])
def test_a_page_trains_its_model_with_the_preset(page):
    model = run_page(f"docs/{page}.md", max_steps=100)["model"]
    assert model.preset == "auto" and model._n_updates


def test_the_readmes_links_and_commands_lead_to_files():
    text = (ROOT / "README.md").read_text(encoding="utf-8")
    targets = re.findall(r"\]\((?!http)([^)#]+)", text) + re.findall(r"^sh (\S+)", text, re.MULTILINE)
    assert targets and [target for target in targets if not (ROOT / target).is_file()] == []


def test_every_public_name_exists_and_is_in_the_reference():
    documented = re.findall(r"^::: sb3_hybrid\.(\w+)$", (ROOT / "docs/api.md").read_text(), re.MULTILINE)
    assert sorted(documented) == sorted(sb3_hybrid.__all__)
    assert all(getattr(sb3_hybrid, name).__doc__ for name in documented)


def test_imports_point_downward():
    rank = {name: number for number, layer in enumerate(LAYERS) for name in layer}
    for path in (ROOT / "sb3_hybrid").rglob("*.py"):
        own = path.relative_to(ROOT / "sb3_hybrid").parts[0].removesuffix(".py")
        nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
        modules = [f"{n.module}.{alias.name}" for n in nodes if isinstance(n, ast.ImportFrom) for alias in n.names]
        modules += [alias.name for n in nodes if isinstance(n, ast.Import) for alias in n.names]
        ours = {module.split(".")[1] for module in modules if module.startswith("sb3_hybrid.")}
        if own not in ("__init__", "__main__"):
            assert all(rank.get(name, len(LAYERS)) <= rank[own] for name in ours), path
        if own == "evaluation":
            assert ours <= {"evaluation", "stepping", "policies", "actions", *LAYERS[0]}, path
        if own in ("backends", "fast"):  # an argument typed Any would hide a model from the imports
            assert not {"model", "algorithm"} & {node.arg for node in nodes if isinstance(node, ast.arg)}, path
        if own in ("actions", "envs"):
            assert "torch" not in {module.split(".")[0] for module in modules}, path


@pytest.mark.slow
def test_the_quickstart_reaches_its_success_rate():
    stats = runpy.run_path(str(ROOT / "examples/quickstart.py"))["stats"]
    assert stats.n_episodes == 200 and stats.success_rate >= 0.95


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_new_environment_runs_the_readme_example(tmp_path, source):
    subprocess.run([sys.executable, "-m", "venv", "venv"], check=True)
    python = str(tmp_path / "venv" / ("Scripts" if os.name == "nt" else "bin") / "python")
    pip = [python, "-m", "pip", "--quiet"]
    install = [*pip, "install", "--no-compile", "--constraint", ROOT / "constraints.txt"]
    subprocess.run([*install, "torch"], check=True)
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", package], check=True)
        (package,) = tmp_path.glob("*.whl")
    subprocess.run([*install, package], check=True)
    output = subprocess.check_output([python, "-c", python_blocks("README.md")], text=True)
    assert "EpisodeStats(100 episodes" in output
