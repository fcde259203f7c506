import configparser
import re
import sys
from pathlib import Path

import pytest

from sb3_hybrid.utils import extras
from sb3_hybrid.utils.extras import require


def hint(module, extra):
    with pytest.raises(ModuleNotFoundError) as caught:
        require(module, extra)
    return str(caught.value).partition("pip install ")[2].split()


def test_the_hint_names_every_missing_package_of_the_extra_and_no_other(monkeypatch):
    for module in ("PIL", "PIL.Image", "imageio_ffmpeg"):
        monkeypatch.setitem(sys.modules, module, None)
    assert hint("PIL.Image", "hub") == ["imageio-ffmpeg", "pillow"]


def test_a_module_outside_the_extras_is_named_itself():
    assert hint("not_installed_anywhere.part", "none") == ["not_installed_anywhere"]


@pytest.mark.parametrize("extra", extras._MODULES)
def test_with_nothing_installed_the_hint_is_the_extra_of_setup_cfg(monkeypatch, extra):
    setup = configparser.ConfigParser()
    setup.read(Path(__file__).parents[1] / "setup.cfg")
    lines = setup["options.extras_require"][extra].replace("gymnasium[classic-control]", "pygame-ce").split()
    monkeypatch.setattr(extras, "find_spec", lambda _: None)
    assert set(hint("not_installed_anywhere", extra)) == {re.match(r"[\w-]+", line)[0] for line in lines}
