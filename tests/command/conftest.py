from tests.zoo.conftest import ctrl_c_is_heard, no_plots, trained, zoo_process  # noqa: F401
