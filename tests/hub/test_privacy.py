import base64
import io
import json
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

from sb3_hybrid import (
    HybridPPO,
    HybridSAC,
)
from tests.agent.cases import (
    OBSERVATION,
    VECTOR,
    Toy,
    contents,
    make_model,
    save,
)
from tests.hub_stand_in import TOKEN


def everything_in(archive):
    """All the bytes of an SB3 zip, with its pickles decoded."""
    with zipfile.ZipFile(archive) as members:
        parts = [members.read(name) for name in members.namelist()]
        data = json.loads(members.read("data"))
    pickles = [each[":serialized:"] for each in data.values() if isinstance(each, dict) and ":serialized:" in each]
    return b"".join([*parts, *map(base64.b64decode, pickles)])


@pytest.mark.parametrize("algorithm", [HybridPPO, HybridSAC])
def test_the_zip_has_no_local_path_and_trains_on(algorithm, tmp_path):
    sizes = {"n_steps": 8, "batch_size": 8} if algorithm is HybridPPO else {"buffer_size": 32, "learning_starts": 0}
    model = algorithm("HybridPolicy", Toy(), lambda left: 0.01 * left + 0.01, policy_kwargs={"net_arch": [4]}, **sizes)
    model.learn(8)
    model.tensorboard_log, model.notes, model.home = str(tmp_path / "logs"), [str(tmp_path / "a")], tmp_path / "b"
    model.save(tmp_path / "plain.zip")
    secrets = [str(tmp_path), tmp_path.name, str(Path(__file__).parent), "- OS:"]
    assert all(secret.encode() in everything_in(tmp_path / "plain.zip") for secret in secrets)

    folder = save(model, tmp_path / "repo")
    shared = b"".join([*contents(folder).values(), everything_in(folder / "model.zip")])
    assert not any(secret.encode() in shared for secret in [*secrets, TOKEN, sys.prefix])
    assert model.tensorboard_log == str(tmp_path / "logs")

    loaded = algorithm.load(folder / "model.zip", Toy())
    before = loaded.policy.parameters_to_vector()
    assert loaded.lr_schedule(0.5) == 0.015 and (before == model.policy.parameters_to_vector()).all()
    loaded.learn(8, reset_num_timesteps=False)
    assert loaded.num_timesteps == 16 and (loaded.policy.parameters_to_vector() != before).any()


def test_an_extra_sb3_zip_is_cleaned_too(model, tmp_path):
    model.tensorboard_log = tmp_path / "logs"
    model.save(tmp_path / "plain.zip")
    folder = save(model, tmp_path / "repo", extra_files={"zoo.zip": tmp_path / "plain.zip"})
    assert tmp_path.name.encode() not in everything_in(folder / "zoo.zip")
    assert HybridPPO.load(folder / "zoo.zip").tensorboard_log is None


def test_what_cannot_be_cleaned_is_refused(model, tmp_path):
    nested = io.BytesIO()
    with zipfile.ZipFile(nested, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("log.txt", f"saved to {tmp_path}")
    np.savez(arrays := io.BytesIO(), setting=f"data={tmp_path}")
    for options, message in [
        ({"extra_files": {"a.npz": arrays.getvalue()}}, "setting.npy in a.npz holds a local path"),
        ({"description": f"My token is {TOKEN}"}, "description holds a Hugging Face token"),
        ({"extra_files": {"a.txt": b"hf_" + b"x" * 34}}, "a.txt holds a Hugging Face token"),
        ({"extra_files": {"args.yml": f"folder: {tmp_path}".encode()}}, "args.yml holds a local path"),
        ({"extra_files": {"logs.zip": nested.getvalue()}}, "log.txt in logs.zip holds a local path"),
    ]:
        with pytest.raises(ValueError, match=message):
            save(model, tmp_path / "repo", **options)
    model.learning_rate = lambda _, folder=tmp_path: 0.1
    with pytest.raises(ValueError, match=r"'learning_rate', in model\.zip, holds a local path"):
        save(model, tmp_path / "repo")
    assert not (tmp_path / "repo").exists()


def test_keys_that_look_like_paths_are_kept(tmp_path):
    def make_env():
        return Toy(spaces.Dict({"/camera/left": VECTOR}), spaces.Dict({"/arm/speed": spaces.Box(0, 1)}))

    folder = save(make_model(HybridPPO, make_env()), tmp_path, eval_env=make_env())
    assert list(HybridPPO.load(folder / "model.zip").predict({"/camera/left": OBSERVATION})[0]) == ["/arm/speed"]
