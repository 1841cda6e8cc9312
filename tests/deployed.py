"""The command lines and settings in deploy/, as their own tools would put them together."""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path
from string import Template

import yaml

from tests.programs import docker_compose, redis_7_0
from tinywatch.pipeline.embedded_redis import tethered

ROOT = Path(__file__).parent.parent
DEPLOY = ROOT / "deploy"
PASSWORD = "REDIS-SECRET"
SECRET = {
    "auth_token": os.urandom(16).hex(),
    "api_token": os.urandom(16).hex(),
    "redis_password": PASSWORD,
    "redis_url": f"redis://:{PASSWORD}@redis:6379",
}


def settings(text):
    return dict(re.findall(r"^(\w+)=(.*)$", text, re.MULTILINE))


def systemd_environment():
    filled_in = {"RAY_AUTH_TOKEN": SECRET["auth_token"]}
    return settings((DEPLOY / "systemd/tinywatch.env").read_text()) | filled_in


def systemd_command(unit, environment):
    line = settings((DEPLOY / f"systemd/{unit}.service").read_text())["ExecStart"]
    return shlex.split(Template(line).substitute(environment).removeprefix("/opt/tinywatch/bin/"))


def compose(*more_files):
    files = [f"--file={DEPLOY / name}" for name in ("compose.yaml", *more_files)]
    command = [docker_compose(), *files, "config", "--format=json"]
    given = {"REDIS_PASSWORD": PASSWORD, "TINYWATCH_TOKEN": SECRET["api_token"]}
    text = subprocess.check_output(command, env=os.environ | given)
    return json.loads(text)["services"]


def composed_redis(folder):
    """On this thread's network."""
    _, *options = compose()["redis"]["command"]
    return tethered([redis_7_0(), *options], folder / "redis.log")


def image():
    """The Dockerfile's instructions, stage by stage."""
    text = re.sub(r"\\\n|^#.*\n", "", (DEPLOY / "Dockerfile").read_text(), flags=re.MULTILINE)
    stages = {}
    for instruction, rest in (line.split(" ", 1) for line in text.splitlines() if line):
        if instruction == "FROM":
            base, _, name = rest.split()
            stages[name] = stage = list(stages.get(base, []))
        else:
            stage.append((instruction, rest))
    return stages


def image_environment():
    values = settings("\n".join(rest for kind, rest in image()["cpu"] if kind == "ENV"))
    return {name: value for name, value in values.items() if name != "HOME"}


def in_image(arguments):
    return [*json.loads(dict(image()["cpu"])["ENTRYPOINT"]), *arguments]


def manifests(name):
    return list(yaml.safe_load_all((DEPLOY / f"kubernetes/{name}.yaml").read_text()))


def container_environment(container, pod_ip):
    values = {}
    for entry in container["env"]:
        source = entry.get("valueFrom", {})
        if "secretKeyRef" in source:
            values[entry["name"]] = SECRET[source["secretKeyRef"]["key"]]
        else:
            values[entry["name"]] = pod_ip if source else expand(entry["value"], values)
    return values


def expand(text, values):
    return re.sub(r"\$\((\w+)\)", lambda found: values[found[1]], text)


def ray_options(group):
    return [f"--{name}={value}" for name, value in group["rayStartParams"].items()]
