"""Those who read the events, in each way that there is, and keep a receipt for each."""

import json
import re
import signal
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace

import httpx2 as httpx

from tests.api import messages
from tests.command import TINYWATCH, wait_until
from tests.receivers import ENDLESS, Broker, Receiver
from tinywatch.pipeline import Client
from tinywatch.pipeline.events import to_millisecond

SINK_TYPES = ["object.*", "zone.*", "line.*", "stream.*", "gap"]
TOLD_WITHIN_S = 90


class Receipts:
    def __init__(self, streams=None, *, once=False):
        """A sink gets only the changes of these `streams`. Without a group, each comes `once`."""
        self.streams = streams
        self.got = set()
        self.gaps = []
        self.disorders = []
        self._once = once
        self._next = {}

    def add(self, event):
        stream, seq = event.get("stream"), event.get("seq")
        if event["type"] == "gap":
            self.gaps.append((time.time(), stream, event["cause"]))
            self._next.pop(stream, None)
            return
        receipt = event.get("id") or (stream, seq, event["time"])
        in_turn = event["type"] != "detections" or self._next.get(stream, seq) == seq
        if self._once and not in_turn:
            self.disorders.append(receipt)
        if event["type"] == "detections":
            self._next[stream] = seq + 1
        self.got.add(receipt)

    def missing(self, record, names):
        """Of the streams with these `names`: the events that it lacks, and was told no gap of."""
        return [one for one in self.lacking(record, names) if not self._was_told(*one)]

    def lacking(self, record, names):
        with record.lock:
            changes = (one for one in record.changes if one.stream in (self.streams or names))
            due = [(one.id, one.entry) for one in changes if self._wants(one.type)]
            for name in () if self.streams else names:
                due += [((name, one.seq, one.time), one.entry) for one in record.detections[name]]
        return [one for one in due if one[0] not in self.got]

    def _wants(self, kind):
        return not (self.streams and kind == "model.changed")

    def _was_told(self, receipt, entry):
        """Where a gap names no numbers, it covers what came shortly before it."""
        stream, seq, _ = receipt if isinstance(receipt, tuple) else ("*", None, None)
        at_s = int(entry.partition(b"-")[0]) / 1000
        for told_s, of, cause in self.gaps:
            if of == stream and "no longer" in cause and not stream.startswith("file"):
                named = re.match(r"events (\d+) to (\d+)", cause)
                recent = 0 <= told_s - at_s < TOLD_WITHIN_S
                if int(named[1]) <= seq <= int(named[2]) if named else recent:
                    return True
        return False


class Archive:
    """`tinywatch events --group`, to be killed and started again."""

    def __init__(self, url, log):
        self.receipts = Receipts()
        self._command = [TINYWATCH, "events", "--group=archive", "--from-start", f"--redis={url}"]
        self._log = log
        self.process = None

    def start(self):
        """Again and again while Redis is away. Once it has given an event, it has to last."""
        heard = threading.Event()
        while not heard.is_set():
            with self._log.open("a") as log:
                self.process = subprocess.Popen(self._command, stdout=subprocess.PIPE, stderr=log)
            self._thread = threading.Thread(target=self._keep, args=(self.process, heard))
            self._thread.start()
            wait_until(lambda: heard.is_set() or not self._thread.is_alive(), 240)

    def check(self):
        assert self.process.poll() is None, "`tinywatch events` has ended by itself"

    def stop(self, how=signal.SIGKILL):
        if self.process:
            self.process.send_signal(how)
            self._thread.join()

    def _keep(self, process, heard):
        with process:
            for line in process.stdout:
                self.receipts.add(json.loads(line))
                heard.set()


@contextmanager
def _in_thread(read, interrupt=lambda: None):
    receipts, over = Receipts(once=True), threading.Event()
    thread = threading.Thread(target=read, args=(receipts, over), daemon=True)
    thread.start()
    try:
        yield receipts
    finally:
        over.set()
        interrupt()
        thread.join(5)


def _alone(inbox):
    def read(receipts, _):
        for event in inbox:
            receipts.add(vars(event) | {"time": to_millisecond(event.time)})

    return _in_thread(read, inbox.close)


def _over_http(site):
    def read(receipts, over):
        last_id = "0"
        while not over.wait(0.3):
            with (
                suppress(httpx.TransportError),
                site.http() as http,
                http.stream("GET", "events/live", headers={"Last-Event-ID": last_id}) as response,
            ):
                for last_id, event in messages(response) if response.is_success else ():  # noqa: B007
                    receipts.add(event)

    return _in_thread(read)


@contextmanager
def readers(site, folder, cameras):
    """Yields all `receipts` by name, the `hook`, the `broker`, and an `archive` to start."""
    with ExitStack() as stack:
        client = stack.enter_context(Client(site.url))
        (folder / "broker").mkdir()
        broker = stack.enter_context(Broker(folder / "broker", site.host))
        hook = stack.enter_context(Receiver(host=site.host))
        posted, relayed = Receipts(cameras), Receipts(cameras)

        def answer(request):
            hook.requests.clear()
            if hook.fault in (None, ENDLESS):
                posted.add(request.json)
            return hook.fault or 200

        hook.fault, hook.answer = None, answer
        stack.enter_context(
            broker.listening("soak", lambda one: relayed.add(json.loads(one.payload)))
        )
        chosen = {"streams": cameras, "types": SINK_TYPES, "timeout": "3s"}
        client.add_sink("hook", hook.url, **chosen)
        client.add_sink("mqtt", broker.url, availability_topic="", **chosen)
        archive = Archive(site.url, folder / "archive.log")
        stack.callback(archive.stop)
        receipts = {
            "group": archive.receipts,
            "client": stack.enter_context(_alone(client.subscribe(types="*"))),
            "HTTP": stack.enter_context(_over_http(site)),
            "webhook": posted,
            "MQTT": relayed,
        }
        yield SimpleNamespace(receipts=receipts, archive=archive, hook=hook, broker=broker)
