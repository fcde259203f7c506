from tests.zoo.helpers import zoo_process  # noqa: F401
