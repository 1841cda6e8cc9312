"""The real programs that the tests use. Running this module fetches any that are not on PATH."""

import logging
import shutil
import subprocess
from pathlib import Path

from tinywatch.pipeline.programs import fetch_program, find_program


def redis_cli():
    server = find_program("valkey-server", "valkey-server", "redis-server")
    return server.with_name(server.name.replace("-server", "-cli"))


def valkey():
    return find_program("valkey-server", "valkey-server")


def redis_7_0():
    """The oldest that is supported: the one on PATH, as on Debian 12, or else conda-forge's."""
    found = shutil.which("redis-server")
    if found and b"v=7.0." in subprocess.check_output([found, "--version"]):
        return Path(found)
    return fetch_program("redis-server=7.0.12", "redis-server")


def openssl():
    return find_program("openssl=3.6.5", "openssl")


def mediamtx():
    return find_program("mediamtx=1.17.1", "mediamtx")


def mosquitto(tool=None):
    """The broker, or its tool of this name, such as `passwd`."""
    found = fetch_program("mosquitto=2.0.20", f"mosquitto_{tool}")
    return found if tool else found.parent.parent / "sbin" / "mosquitto"


def docker_compose():
    return fetch_program("docker-compose=5.5.1", "docker-compose")


def minio():
    return find_program("minio-server=2025.01.20.14.49.07", "minio")


def strace():
    return find_program("strace=6.19", "strace")


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    for find in (redis_cli, valkey, redis_7_0, openssl, mediamtx, docker_compose, minio, strace):
        find()
    mosquitto()
