"""Ship the top-level zoo_configs/ inside the package. setup.cfg cannot add one package to those it finds."""

from setuptools import find_packages, setup

setup(
    packages=[*find_packages(include=["sb3_hybrid", "sb3_hybrid.*"]), "sb3_hybrid.zoo.configs"],
    package_dir={"sb3_hybrid.zoo.configs": "zoo_configs"},
)
