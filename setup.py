"""Lists the packages. In a clone two of them are reached through links, which a zip file loses."""

from setuptools import find_packages, setup

LINKED = {"malt.lowering": "lowering", "malt.runtime": "runtime"}
own = find_packages(include=["malt*"], exclude=[f"{name}*" for name in LINKED])
linked = find_packages(include=[f"{folder}*" for folder in LINKED.values()])
setup(packages=[*own, *(f"malt.{name}" for name in linked)], package_dir=LINKED)
