"""Installs what is committed into a new environment, as a stranger would, and tries it out.

`wheel` is built from the sdist, and takes constraints.txt. `git` is by URL, with the newest of
everything. `oldest` has the lowest versions that pyproject.toml allows, and also runs some tests.
"""

import argparse
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from zipfile import ZipFile

from tests.api import caller
from tests.browser import chromium
from tests.command import by_stream, wait_until
from tests.media import write_video
from tests.scene import crossing

ROOT = Path(__file__).parent.parent
TOY = ROOT / "tests/formats/1/model"
SAMPLE = "adapters", "api", "engines", "formats", "store", "video"
OURS = re.compile("PYTHON|TINYWATCH_|XDG_(DATA|CACHE)|HF_HOME|RAY_|VIRTUAL_ENV")


class Stranger:
    """Has a new home, and on PATH nothing but the new environment and bash, which Ray needs."""

    def __init__(self, folder):
        self.bin, self.home = folder / "venv/bin", folder / "a home"
        self.home.mkdir()
        (self.bin / "bash").symlink_to(shutil.which("bash"))
        self.env = {name: value for name, value in os.environ.items() if not OURS.match(name)}
        self.env |= {"HOME": str(self.home), "PATH": str(self.bin)}

    def start(self, *arguments):
        print("tinywatch", *arguments, flush=True)
        command = [self.bin / "tinywatch", *arguments]
        return subprocess.Popen(
            command, stdout=subprocess.PIPE, text=True, cwd=self.home, env=self.env
        )

    def run(self, *arguments):
        with self.start(*arguments) as process:
            said = process.stdout.read()
        assert process.returncode == 0, said
        return said


def oldest(requirement):
    return re.sub(",<.*", "", requirement).replace(">=", "==")


def packaged(wheel):
    with ZipFile(wheel) as archive:
        names = (name for name in archive.namelist() if ".dist-info/" not in name)
        return {name.removeprefix("tinywatch/") for name in names}


def tracked(source):
    command = ["git", "ls-files", "app", "workers", "pipeline", "model"]
    return set(subprocess.check_output(command, cwd=source, text=True).splitlines())


def install(way, python, folder):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(*command):
        subprocess.run(command, check=True, cwd=folder, env=env)

    run(python, "-m", "venv", "venv")
    run("git", "clone", "--quiet", ROOT, source := folder / "source")
    if way == "wheel":
        run(python, "-m", "venv", "builder")
        run(folder / "builder/bin/pip", "install", "--quiet", "build")
        run(folder / "builder/bin/python", "-m", "build", "--quiet", source)
        (wheel,) = source.glob("dist/*.whl")
        assert packaged(wheel) == tracked(source)
        wanted = ["--constraint", source / "constraints.txt", wheel]
    elif way == "git":
        wanted = [f"git+{source.as_uri()}"]
    else:
        project = tomllib.loads((source / "pyproject.toml").read_text())["project"]
        wanted = [f"{source}[dev]", *map(oldest, project["dependencies"])]
    run("nice", folder / "venv/bin/pip", "install", "--quiet", "--no-compile", *wanted)
    run(folder / "venv/bin/pip", "check")
    if way == "oldest":
        tests = [source / f"tests/test_{name}.py" for name in SAMPLE]
        run(folder / "venv/bin/pytest", "--quiet", "-m", "not long", "--basetemp=pytest", *tests)
    shutil.rmtree(source)


def try_commands(user):
    write_video(user.home / "yard.mp4", crossing(600, fps=25))
    shutil.copy(TOY, user.home / "toy")
    assert len(by_stream(user.run("detect", "yard.mp4", "--frames", "0:1"))["yard"]) == 1
    user.run("learn", "yard.mp4", "--teacher", "toy", "--epochs", "6", "--out", "student")
    events = by_stream(user.run("detect", "yard.mp4", "--model", "student"))["yard"]
    assert [one["seq"] for one in events] == [*range(600)]
    assert {box["label"] for one in events for box in one["detections"]} == {"red", "blue"}


def try_service(user):
    with user.start("serve", "--port", "0") as serve:
        try:
            address, token = serve.stdout.readline().split()[1], user.run("token").strip()
            user.run("streams", "add", "yard", "yard.mp4", "--model", "student")
            with caller(address, token) as http:
                wait_until(lambda: http.get("streams/yard").json()["events"] == 600, 300)
            with chromium() as browser:
                page, errors = browser.new_page(), []
                page.on("pageerror", lambda error: errors.append(error))
                page.on("response", lambda one: one.status == 404 and errors.append(one.url))
                page.goto(f"{address}#token={token}")
                page.get_by_text("yard").first.wait_for()
                assert not errors
        finally:
            serve.send_signal(signal.SIGTERM)
    assert serve.returncode == 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("way", choices=["wheel", "git", "oldest"])
    parser.add_argument("--python", default=sys.executable)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        install(given.way, given.python, Path(folder))
        try_commands(user := Stranger(Path(folder)))
        try_service(user)
    print(f"The way `{given.way}` works with {given.python}")
