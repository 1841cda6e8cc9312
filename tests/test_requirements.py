"""pyproject.toml declares what the source imports, and constraints.txt pins all that it brings."""

import re
import sys
import tomllib
from importlib.metadata import packages_distributions, requires
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parent.parent
SETTINGS = tomllib.loads((ROOT / "pyproject.toml").read_text())
DECLARED = [*map(Requirement, SETTINGS["project"]["dependencies"])]
FOR_TESTS = [*map(Requirement, SETTINGS["project"]["optional-dependencies"]["dev"])]
IMPORT = re.compile(
    r"^ *(?:import (\w+)[\w.]*(?: as \w+)?(?:$|  #)|from (\w+)[\w.]* import )", re.M
)


def test_every_imported_package_is_declared():
    folders = SETTINGS["tool"]["setuptools"]["package-dir"].values()
    source = "".join(one.read_text() for name in folders for one in (ROOT / name).rglob("*.py"))
    imported = {"".join(found) for found in IMPORT.findall(source)} - sys.stdlib_module_names
    homes = packages_distributions()
    used = {canonicalize_name(homes[name][0]) for name in imported - {"tinywatch"}}
    assert {"av", "ray"} <= used <= {canonicalize_name(one.name) for one in DECLARED}


def test_all_that_is_installed_is_pinned_within_its_range():
    pins = dict(re.findall(r"^(\S+)==(\S+)$", (ROOT / "constraints.txt").read_text(), re.M))
    waiting, seen = [*DECLARED, *FOR_TESTS], set()
    while waiting:
        name = canonicalize_name((wanted := waiting.pop()).name)
        assert wanted.specifier.contains(pins[name], prereleases=True), wanted
        for extra in {"", *wanted.extras}:
            if (name, extra) not in seen:
                seen.add((name, extra))
                needs = map(Requirement, requires(name) or ())
                waiting += [n for n in needs if not n.marker or n.marker.evaluate({"extra": extra})]
