from sb3_hybrid.zoo.runs import SavedRun, new_run_folder, run_contents, write_run
from tests.zoo.helpers import ENVS, run


def test_a_written_run_opens_like_a_trained_one(trained, tmp_path, capsys):
    saved = SavedRun(trained)
    statistics = saved.make_env()
    contents = run_contents(
        saved.load_model(), "hybrid_ppo", "Cue-v0", saved.config, vec_normalize=statistics, gym_packages=[ENVS]
    )
    folders = [new_run_folder(tmp_path, "hybrid_ppo", "Cue-v0") for _ in range(2)]
    assert [folder.name for folder in folders] == ["Cue-v0_1", "Cue-v0_2"]
    write_run(folders[1], contents)
    for folder in (trained, folders[1]):
        run("evaluate", folder, "--episodes", 20, "--seed", 0, "--json")
    original, copy = capsys.readouterr().out.splitlines()
    assert original == copy
