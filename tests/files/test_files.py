import os

import pytest

from sb3_hybrid.files import writing
from sb3_hybrid.files.writing import FileInUseError, atomic_write, write_together


def write_one(path, content):
    with atomic_write(path) as file:
        file.write(content)


@pytest.mark.parametrize("write", [write_one, lambda path, content: write_together({path: content})])
def test_a_refused_rename_is_tried_again_and_never_costs_the_old_file(tmp_path, monkeypatch, write):
    path, replace, refusals = tmp_path / "file", os.replace, [2]

    def refusing(source, target):
        refusals[0] -= 1
        if refusals[0] >= 0:
            raise PermissionError(13, "Access is denied")
        replace(source, target)

    monkeypatch.setattr(os, "replace", refusing)
    monkeypatch.setattr(writing.time, "sleep", lambda _: None)
    write(path, b"first")
    refusals[0] = 100
    with pytest.raises(FileInUseError, match="close it in other programs"):
        write(path, b"second")
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"first"]
