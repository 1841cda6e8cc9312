"""The real programs that the tests use. Running this module fetches any that are not on PATH."""

import logging

from tinywatch.pipeline.programs import find_program


def redis_cli():
    server = find_program("valkey-server", "valkey-server", "redis-server")
    return server.with_name(server.name.replace("-server", "-cli"))


def mediamtx():
    return find_program("mediamtx", "mediamtx")


def strace():
    return find_program("strace", "strace")


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    for find in (redis_cli, mediamtx, strace):
        find()
