"""Where the service runs: all embedded on one machine, or on three with a Redis of the user's."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from tests import deployed
from tests.api import caller
from tests.command import wait_until
from tests.rig.network import HUB, Machine, private_network
from tests.service import Service
from tinywatch.pipeline.embedded_redis import free_port
from tinywatch.pipeline.store import Store, StoreError

CONFIG = "redis_memory_mb: 32\nevidence_mb: 2\nlearning_disk_mb: 4\n"  # so that all three fill
TOKEN = "a-token-for-the-soak"


class OneMachine:
    host = "127.0.0.1"

    def __init__(self, folder, temporary):
        (folder / "config.yaml").write_text(CONFIG)
        self._temporary, self._port = temporary, free_port()
        options = "--config", folder / "config.yaml", "--port", self._port
        env = {"TMPDIR": str(temporary), "TINYWATCH_TOKEN": TOKEN}
        self.service = Service(folder, *options, env=env)
        self.disk = self.service.home / "service"

    @property
    def url(self):
        return self.service.url

    def http(self):
        return caller(f"http://{self.host}:{self._port}/", TOKEN)

    def share(self, path):
        """The path under which the service finds that file."""
        return path

    def processes(self, part=""):
        with suppress(psutil.Error):
            return self.service.named(part)
        return []

    def folders(self):
        home = self.service.home
        stores = {name: [home / name] for name in ("evidence", "lessons")}
        return {"Ray": [self._temporary], "Redis": [self.disk / "appendonlydir"], **stores}

    def logs(self):
        return [self.service.log]

    def leftovers(self):
        """The processes that it has ever started, and that still run."""
        own = self.service.env["TINYWATCH_HOME"]
        found = psutil.process_iter(["environ"])
        return [one for one in found if (one.info["environ"] or {}).get("TINYWATCH_HOME") == own]

    @property
    def journal(self):
        return max(self.disk.glob("appendonlydir/*.incr.aof"), key=os.path.getmtime)

    def redis_process(self):
        return wait_until(lambda: self.processes("-server"))[0]

    @contextmanager
    def without_redis(self, how):
        """`serve` is held up meanwhile, as it would start Redis again at once."""
        server = self.redis_process()
        self.service.process.send_signal(signal.SIGSTOP)
        try:
            server.send_signal(how)
            wait_until(lambda: server.status() == psutil.STATUS_ZOMBIE)
            yield
        finally:
            self.service.process.send_signal(signal.SIGCONT)


class ThreeMachines:
    """The first is the head. It and the last run a `serve` each, of which one leads."""

    host = HUB

    def __init__(self, folder, machines):
        self.machines = machines
        self.env = deployed.systemd_environment() | {"TINYWATCH_DEVICE": "cpu"}
        self.env |= {"TINYWATCH_CPUS": "1", "TINYWATCH_GPUS": "0", "TINYWATCH_TOKEN": TOKEN}
        self.env |= {"TINYWATCH_HOST": "0.0.0.0", "TINYWATCH_CONFIG": "/media/config.yaml"}
        self.env |= {name: os.environ[name] for name in os.environ.keys() & {"PYTHONPATH"}}
        self.url = self.env["TINYWATCH_REDIS"].replace("@redis", f"@{HUB}")
        self.running = ExitStack()
        self.disk = folder / "redis"
        self._asked = 0
        for machine in machines:
            (machine.media / "config.yaml").write_text(CONFIG)

    def start(self, machine, *units):
        own = ["tinywatch-head" if machine is self.machines[0] else "tinywatch-node"]
        for unit in units or own + ["tinywatch"] * (machine is not self.machines[1]):
            machine.start(deployed.systemd_command(unit, self.env), self.env, f"{unit}.log")

    def start_redis(self):
        def answers():
            with suppress(StoreError):
                return Store(self.url).guarded([], [["PING"]])

        self._redis = self.running.enter_context(deployed.composed_redis(self.disk))
        wait_until(answers)

    def http(self):
        self._asked += 2
        return caller(f"http://{self.machines[self._asked % 4].address}:8470/", TOKEN)

    def share(self, path):
        for machine in self.machines:
            shutil.copy(path, machine.media)
        return f"/media/{path.name}"

    def processes(self, part=""):
        found = [one for machine in self.machines for one in machine.processes(part)]
        with suppress(psutil.Error):
            found += [self.redis_process()] * (part in "redis-server")
        return found

    def folders(self):
        homes = [one.folder / "lib/tinywatch/.local/share/tinywatch" for one in self.machines]
        stores = {name: [one / name for one in homes] for name in ("evidence", "lessons")}
        temporary = [one.root / "var/tmp" for one in self.machines]
        return {"Ray": temporary, "Redis": [self.disk / "appendonlydir"], **stores}

    def logs(self):
        return [log for one in self.machines for log in one.folder.glob("*.log")]

    @property
    def journal(self):
        return max(self.disk.glob("appendonlydir/*.incr.aof"), key=os.path.getmtime)

    def redis_process(self):
        return psutil.Process(self._redis.pid)

    @contextmanager
    def without_redis(self, how):
        self._redis.send_signal(how)
        self._redis.wait()
        self.running.close()
        try:
            yield
        finally:
            self.start_redis()


@contextmanager
def _own_disk(folder):
    """One that can be filled, where this user may mount it."""
    folder.mkdir()
    subprocess.run(["mount", "-ttmpfs", "-osize=300m", "none", folder], capture_output=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], capture_output=True)


@contextmanager
def one_machine(folder):
    with tempfile.TemporaryDirectory(dir="/tmp", prefix="s") as temporary:  # Ray needs it short
        site = OneMachine(folder, Path(temporary))
        with _own_disk(site.disk), site.service:
            yield site
        wait_until(lambda: not site.leftovers(), 15)


@contextmanager
def three_machines(folder):
    with private_network(), ExitStack() as stack:
        machines = [stack.enter_context(Machine(folder, n, folder)) for n in (11, 12, 13)]
        site = ThreeMachines(folder, machines)
        stack.enter_context(_own_disk(site.disk))
        stack.enter_context(site.running)
        site.start_redis()
        for machine in machines:
            site.start(machine)
        yield site
