"""Machines of their own on one host, each in network, mount and PID namespaces. Needs root."""

import ctypes
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from tests.command import wait_until

HUB = "192.0.2.1"
CLONE_NEWNET = 0x40000000


def can_make_machines():
    line = [
        "unshare",
        "--net",
        "--mount",
        "--pid",
        "--fork",
        "ip",
        "link",
        "add",
        "hub",
        "type",
        "bridge",
    ]
    return shutil.which("ip") and not subprocess.run(line, capture_output=True).returncode


def ip(line, *prefix):
    subprocess.run([*prefix, "ip", *line.split()], check=True)


@contextmanager
def private_network():
    """Moves this thread, and all that it starts, to a network with a switch and no route out."""
    libc = ctypes.CDLL(None, use_errno=True)
    with Path("/proc/thread-self/ns/net").open() as before:
        assert not libc.unshare(CLONE_NEWNET), os.strerror(ctypes.get_errno())
        try:
            for line in "link add hub type bridge", f"addr add {HUB}/24 dev hub":
                ip(line)
            for link in "lo", "hub":
                ip(f"link set {link} up")
            yield
        finally:
            assert not libc.setns(before.fileno(), CLONE_NEWNET)


class Machine:
    """Its /media and /var/lib are its own, and it sees nothing else of the `hidden` folder."""

    def __init__(self, folder, number, hidden):
        self.address = f"192.0.2.{number}"
        self.folder = folder / f"machine-{number}"
        self.media = self.folder / "media"
        self._link = f"cable{number}"
        self._hidden = hidden
        self._stack = ExitStack()
        self._started = []

    def __enter__(self):
        for part in "media", "lib/tinywatch":
            (self.folder / part).mkdir(parents=True)
        (self.folder / "hosts").write_text(
            f"127.0.0.1 localhost\n{HUB} redis\n{self.address} {socket.gethostname()}\n"
        )
        binds = {"media": "/media", "lib": "/var/lib", "hosts": "/etc/hosts"}
        steps = [f"mount --bind {shlex.quote(str(self.folder / a))} {b}" for a, b in binds.items()]
        steps += [f"mount -t tmpfs none {one}" for one in ("/var/tmp", "/dev/shm", self._hidden)]
        spaces = ["--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
        # Its first process waits on a pipe, so the machine ends with this one, however that ends.
        script = " && ".join([*steps, "echo ready", "cat"]) + "; true"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        outer = subprocess.Popen(["unshare", *spaces, "sh", "-c", script], cwd="/", **pipes)
        self._stack.enter_context(outer)
        assert outer.stdout.readline() == b"ready\n"
        (self._init,) = psutil.Process(outer.pid).children()
        self._fixed = {self._init, *wait_until(self._init.children)}
        self.root = Path(f"/proc/{self._init.pid}/root")
        self._enter = ["nsenter", f"--target={self._init.pid}", "--net", "--mount", "--pid"]
        ip(f"link add {self._link} type veth peer name eth0 netns {self._init.pid}")
        ip(f"link set {self._link} master hub up")
        for line in f"addr add {self.address}/24 dev eth0", "link set eth0 up", "link set lo up":
            ip(line, *self._enter)
        return self

    def __exit__(self, *_):
        self.kill_all()
        self._stack.close()

    def start(self, command, env, log):
        with (self.folder / log).open("a") as output:
            options = {"stdout": output, "stderr": output, "stdin": subprocess.DEVNULL}
            process = subprocess.Popen([*self._enter, *command], env=self._env(env), **options)
        self._started.append(process)
        return process

    def run(self, command, env):
        options = {"capture_output": True, "text": True, "timeout": 200}
        result = subprocess.run([*self._enter, *map(str, command)], env=self._env(env), **options)
        assert "Traceback" not in result.stderr, result.stderr
        return result

    def said(self, log):
        return (self.folder / log).read_text()

    def processes(self, part=""):
        """Those with `part` in their command line."""
        space, found = Path(f"/proc/{self._init.pid}/ns/pid").readlink(), []
        for process in set(psutil.process_iter()) - self._fixed:
            with suppress(OSError, psutil.Error):
                inside = Path(f"/proc/{process.pid}/ns/pid").readlink() == space
                found += [process] * (inside and part in " ".join(process.cmdline()))
        return found

    def plug(self, connected):
        """Its own link stays up, so packets just vanish."""
        ip(f"link set {self._link} {'master hub' if connected else 'nomaster'}")

    def kill_all(self):
        for sign in signal.SIGSTOP, signal.SIGKILL:  # at one moment, as when the power goes
            for process in self.processes():
                with suppress(psutil.Error):
                    process.send_signal(sign)
        while self._started:
            self._started[-1].kill()
            self._started.pop().wait()

    @staticmethod
    def _env(env):
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        return {"PATH": path, "HOME": "/var/lib/tinywatch", "TMPDIR": "/var/tmp"} | env
