import gymnasium as gym
import pytest
import yaml

from sb3_hybrid.algorithms.base import HybridAlgorithm
from sb3_hybrid.zoo.config import (
    BUNDLED,
    find_config,
    parse_overrides,
    parse_zoo_pairs,
    pick_config,
    read_configs,
)
from sb3_hybrid.zoo.config_checks import check_config
from sb3_hybrid.zoo.registry import algorithm_class, resolve_env_id
from tests.zoo.helpers import ENVS, TEXT, load_config

TASKS = {env_id for env_id in gym.registry if env_id.startswith("sb3_hybrid/")}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_files_as_editors_save_them(tmp_path, encoding, newline):
    config = load_config(tmp_path, TEXT.replace("\n", newline).encode(encoding))
    assert config == {"n_timesteps": 100_000, "policy": "HybridPolicy", "n_steps": 200, "gamma": 0.99}
    assert type(config["n_timesteps"]) is type(config["n_steps"]) is int


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no configs"),
        ("Env-v0:\nn_timesteps: 5", "holds no settings"),
        ("Env-v1:\n  n_timesteps: 5", "no entry for Env-v0. Is it misspelt as 'Env-v1'"),
        ("Env-v0:\n  n_timesteps: 5", "'policy' is missing"),
        ("default:\n  n_timesteps: 5\n  policy: HybridPolcy", "Did you mean 'HybridPolicy'"),
        (TEXT.encode("cp1252"), "not UTF-8"),
    ],
)
def test_unusable_files(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        load_config(tmp_path, content)


def test_python_config(tmp_path):
    (tmp_path / "mine.py").write_text("hyperparams = {'Env-v0': {'n_timesteps': 2**4}}")
    assert read_configs(tmp_path / "mine.py") == {"Env-v0": {"n_timesteps": 16}}


def test_overrides():
    pairs = ["learning_rate:lin_1e-3", "tau:1e-2", "policy_kwargs:{net_arch: [8]}", "target_kl:None"]
    assert list(parse_overrides(pairs).values()) == ["lin_1e-3", 0.01, {"net_arch": [8]}, None]
    with pytest.raises(ValueError, match="key:value"):
        parse_overrides(["gamma=0.9"])


@pytest.mark.parametrize("algo", sorted({path.stem for path in BUNDLED.glob("*.yml")} - {"template"}))
def test_bundled_configs(algo):
    path, algorithm = BUNDLED / f"{algo}.yml", algorithm_class(algo)
    entries = read_configs(path)
    assert entries.keys() <= TASKS if hasattr(algorithm, "preset_n_envs") else entries.keys() == TASKS
    for env_id, config in entries.items():
        checked = check_config(config, algorithm, env_id)
        if not issubclass(algorithm, HybridAlgorithm):  # the unmodified zoo must read the same values
            assert yaml.safe_load(path.read_text())[env_id] == checked


def test_pairs_are_python_or_else_yaml():
    pairs = ["size:2**3", "mode:fast", "on:true", "shape:(1, 2)", "url:'a:b'"]
    assert parse_zoo_pairs(pairs) == {"size": 8, "mode": "fast", "on": True, "shape": (1, 2), "url": "a:b"}


@pytest.mark.parametrize("word", ["max", "all", "gym", "input.csv", "min-max"])
def test_a_word_that_python_knows_stays_a_word(word):
    assert parse_zoo_pairs([f"mode:{word}", "a:None", "b:False"]) == {"mode": word, "a": None, "b": False}


@pytest.mark.parametrize("key", ["Depot", "depot:Depot", "envs/depot.py:Depot", "depot", "DEPOT "])
def test_an_entry_may_use_any_name_of_a_class(key):
    entries = {"default": {"n": 0}, key: {"n": 1}, "other:Depot": {"n": 2}}
    assert pick_config(entries, "envs/depot.py:Depot", "here") == {"n": 1}


@pytest.mark.parametrize("key", ["MyEvn", "my_env", "my_env.py", "MyEnv-v0", "mine/My-Env-v1", "other.py:MyEnv"])
def test_an_entry_that_is_nearly_the_envs_name_is_pointed_out(key):
    with pytest.warns(UserWarning, match=f"so 'default' is used. Is it misspelt as '{key}'"):
        assert pick_config({"default": {"n": 0}, key: {"n": 1}}, "my_env.py:MyEnv", "here") == {"n": 0}


@pytest.mark.filterwarnings("error")
def test_the_entries_of_other_envs_are_passed_over_and_two_for_one_env_are_refused():
    entries = {"Default": {"n": 0}, "Goal": {"n": 1}, "Depot": {"n": 2}, "depot:Depot": {"n": 3}}
    assert pick_config(entries, "sb3_hybrid/HardGoal-v0", "here") == {"n": 0}
    with pytest.raises(ValueError, match=r"several entries for depot.py:Depot: Depot, depot:Depot"):
        pick_config(entries, "depot.py:Depot", "here")


@pytest.mark.parametrize("name", [f"{ENVS}:Meter", "Pendulum-v1"])
def test_an_env_without_an_entry_gets_the_preset(name):
    assert find_config("hybrid_sac", resolve_env_id(name))[0]["preset"] == "auto"
    with pytest.raises(ValueError, match=r"hybrid_ppo or hybrid_sac.*template.yml"):
        find_config("pdqn", resolve_env_id(name))
