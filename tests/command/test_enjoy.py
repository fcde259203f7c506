import pytest
from stable_baselines3.common.vec_env import VecNormalize

from sb3_hybrid.zoo.config import BATCHED
from tests.zoo.helpers import CUE, QUIET, TINY_PPO, count, refusal, run, train, write_config

pytestmark = pytest.mark.usefixtures("no_plots")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ((), "Cue-v0/vecnormalize.pkl"),
        (("--load-best",), "best_vecnormalize.pkl"),
        (("--load-checkpoint", 1000), "rl_model_vecnormalize_1000_steps.pkl"),
    ],
)
def test_enjoy_uses_the_statistics_of_the_weights(trained, monkeypatch, capsys, flags, expected):
    loaded, load = [], VecNormalize.load
    monkeypatch.setattr(VecNormalize, "load", lambda *args: loaded.append(load(*args)) or loaded[-1])
    run("enjoy", *CUE, "-f", trained.parents[1], "--no-render", "-n", 5, *flags)
    assert [round(each.obs_rms.count) for each in loaded] == [count(trained / expected)]
    assert "5 Episodes" in capsys.readouterr().out


def test_enjoy_counts_an_episode_without_a_flag_as_a_failure(tmp_path, capsys):
    env = ("--env", "WinsOnly-v0", "--gym-packages", "tests.zoo.user_envs", "-f", tmp_path)
    run("train", *env, "-conf", write_config(tmp_path / "config.yml", "WinsOnly-v0", TINY_PPO), *QUIET)
    capsys.readouterr()
    run("enjoy", *env, "--no-render", "-n", 10)
    assert [line for line in capsys.readouterr().out.splitlines() if "Success" in line] == ["Success rate: 20.00%"]


def test_record_video(trained, tmp_path, capsys):
    import imageio_ffmpeg

    train(tmp_path, TINY_PPO | {"vec_env_wrapper": BATCHED, "normalize": True}, "--env", "Platform")
    run("record_video", "--env", "Platform", "-f", tmp_path, "-n", 6, "--load-best", "-o", tmp_path / "films")
    (video,) = (tmp_path / "films").glob("best-model-*.mp4")
    assert imageio_ffmpeg.count_frames_and_secs(video)[0] >= 6
    assert "draws no frames" in refusal(capsys, "record_video", *CUE, "-f", trained.parents[1])
