"""A user's own Redis, and events put straight into it."""

import signal
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime

from tests.command import wait_until
from tests.programs import openssl, redis_7_0, valkey
from tinywatch.pipeline import DetectionsEvent
from tinywatch.pipeline.embedded_redis import free_port, tethered
from tinywatch.pipeline.store import Commit, Position, Store, StoreError

PASSWORD = "hunter2"


class OwnRedis:
    def __init__(self, folder, kind):
        self.folder = folder
        port = free_port()
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{port}"
        listening = ["--port", port]
        if kind == "tls":
            key, certificate = folder / "key.pem", folder / "certificate.pem"
            request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test"
            made = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
            subprocess.run([openssl(), *request.split(), *made], check=True, capture_output=True)
            listening = ["--port", 0, "--tls-port", port, "--tls-auth-clients", "no"]
            listening += ["--tls-cert-file", certificate, "--tls-key-file", key]
            self.url = f"rediss://:{PASSWORD}@127.0.0.1:{port}?ssl_ca_certs={certificate}"
        program = redis_7_0() if kind == "redis-7.0" else valkey()
        settings = f"--bind 127.0.0.1 --requirepass {PASSWORD} --appendonly yes".split()
        self._command = [program, *settings, *map(str, listening)]
        self._running = ExitStack()
        self.store = Store(self.url)

    def start(self):
        self._process = self._running.enter_context(tethered(self._command, self.folder / "log"))

        def answers():
            with suppress(StoreError):
                return self.store.guarded([], [["PING"]])

        wait_until(answers, 15)

    def stop(self, how=signal.SIGTERM):
        self._process.send_signal(how)
        self._process.wait()
        self._running.close()

    @property
    def journal(self):
        return max(self.folder.glob("appendonlydir/*.incr.aof"))

    def truncate(self, size_bytes):
        with self.journal.open("r+b") as file:
            file.truncate(size_bytes)


@contextmanager
def own_redis(folder, kind="valkey"):
    server = OwnRedis(folder, kind)
    server.start()
    try:
        yield server
    finally:
        server.stop(signal.SIGKILL)
        server.store.redis.close()


def event(seq, stream="gate"):
    fields = {"pts_s": 0, "width": 8, "height": 8, "model": "m", "detections": []}
    return DetectionsEvent(stream=stream, seq=seq, frame=seq, time=datetime.now(UTC), **fields)


def commit(claim, number, seqs, *more, live=False):
    events = [*(event(seq, claim.stream) for seq in seqs), *more]
    return Commit(claim, number, events, Position(seqs[-1] + 1, seqs[-1] + 1), live)


def publish(store, stream, count, *changes, live=False):
    """The stream's next `count` detections, and then the changes of state, in one commit."""
    job = (store.redis.hget(f"tinywatch:stream:{stream}", "job") or b"job").decode()
    claim = store.claim(stream, job, Position())
    seqs = range(claim.position.seq, claim.position.seq + count)
    assert not store.commit([commit(claim, 1, seqs, *changes, live=live)])
