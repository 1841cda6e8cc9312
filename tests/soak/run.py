"""Three lanes of faults, side by side: of the sources, the readers and the service itself."""

import logging
import random
import re
import threading
import time
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace

from tests.command import wait_until
from tests.soak import checks, faults
from tests.soak.holdings import Holdings
from tests.soak.readers import readers
from tests.soak.record import Record
from tests.soak.sites import one_machine, three_machines
from tests.soak.work import CAMERAS, FRAMES, PATIENCE_S, SAMPLED, working
from tinywatch.pipeline import Client

# A process that is started again has no leak to show. So the service's lane spares more and more:
# after the first share of the time `serve`, the controller and Ray, and after the second all.
SPARING_FROM = 0.35, 0.65
LONG_S = 1800
LEAST_FAULTS_AN_HOUR = 200


class Soak:
    def __init__(self, rig, seed, seconds, cluster, only):
        self.rig = rig
        self.struck = Counter()
        self._seed, self._seconds, self._cluster = seed, seconds, cluster
        self._only = only
        self._started_s = time.monotonic()
        self._failed = threading.Event()

    def run(self):
        lanes = {
            "sources": lambda: faults.OF_SOURCES,
            "readers": lambda: faults.OF_READERS,
            "service": self._of_service,
        }
        with ThreadPoolExecutor() as threads:
            try:
                for lane in [threads.submit(self._lane, *one) for one in lanes.items()]:
                    lane.result()
            finally:
                self._failed.set()

    @property
    def _progress(self):
        return (time.monotonic() - self._started_s) / self._seconds

    def _of_service(self):
        own = faults.OF_THREE_MACHINES if self._cluster else faults.OF_ONE_MACHINE
        members = faults.OF_REDIS | faults.OF_MEMBERS
        every = members | faults.OF_CONTROL | own
        if self._only:
            return {name: every[name] for name in every if re.search(self._only, name)}
        if self._progress >= SPARING_FROM[1]:
            return faults.OF_REDIS
        return members if self._progress >= SPARING_FROM[0] else every

    def _lane(self, lane, choices):
        """It deals from a shuffled deck, so each kind comes once before any comes again."""
        deck, dice = [], random.Random(f"{self._seed} {lane}")
        try:
            while self._progress < 1 and not self._failed.is_set():
                kinds = choices()
                deck = [one for one in deck if one in kinds] or dice.sample([*kinds], len(kinds))
                name, own = deck.pop(), random.Random(dice.random())
                print(f"{time.monotonic() - self._started_s:7.1f} s  {name}\n", end="", flush=True)
                strike = self._amid_a_file if lane == "service" else self._plainly
                if strike(kinds[name], own) != faults.NOT_NOW:
                    self.struck[name] += 1
                self._failed.wait(own.uniform(0, 8))
        except BaseException:
            self._failed.set()
            raise

    def _plainly(self, fault, dice):
        return fault(self.rig, dice)

    def _amid_a_file(self, fault, dice):
        work = self.rig.work
        work.start_file()
        outcome = fault(self.rig, dice)
        work.await_events("steady")
        work.finish_file()
        work.remove_files(self.rig.readers.receipts.values())
        return outcome


def soak(folder, toy_file, *, seconds, seed, cluster=False, only=None):
    """Returns the run, with its `breaches`."""
    breaches, run = [], None
    with _noting(breaches), ExitStack() as stack:
        site = stack.enter_context((three_machines if cluster else one_machine)(folder))
        record = stack.enter_context(Record(site.url))
        client = stack.enter_context(Client(site.url))
        logging.disable(logging.WARNING)  # the client tells of each fault
        stack.callback(logging.disable, logging.NOTSET)
        reading = stack.enter_context(readers(site, folder, CAMERAS))
        work = stack.enter_context(working(site, client, record, folder, toy_file))
        work.await_events(*SAMPLED)
        reading.archive.start()
        work.start_file()
        work.finish_file()
        rig = SimpleNamespace(site=site, work=work, readers=reading)
        run = Soak(rig, seed, seconds, cluster, only)
        with _noting(breaches), Holdings(site) as run.holdings:
            run.run()
            work.await_events(*CAMERAS)
            reading.archive.check()
        work.switch_off()
        with suppress(AssertionError):  # the checks say what is amiss
            wait_until(lambda: all(record.state(one) == "stream.offline" for one in CAMERAS))
            wait_until(lambda: time.sleep(0.5) or not any(checks.check_pairs(record)))
            wait_until(lambda: time.sleep(0.5) or not any(_check_readers(rig)), PATIENCE_S)
        run.models = [one for one in work.ask(client.models) if one.name == "learner"]
        breaches += _check(run, seconds, is_long=seconds >= LONG_S and not only)
    assert run, breaches
    for log in *site.logs(), folder / "archive.log":
        found = re.findall(".*(?:Traceback|s3cret).*", log.read_text())
        breaches += [f"{log.name}: {one}" for one in found]
    run.breaches = breaches
    return run


@contextmanager
def _noting(breaches):
    """So that an hour's findings are not lost to its last minute."""
    try:
        yield
    except Exception as error:
        traceback.print_exc()
        breaches.append(f"the run was cut short: {error!r:.300}")


def _check(run, seconds, *, is_long):
    work, record = run.rig.work, run.rig.work.record
    yield from checks.check_numbers(record)
    yield from checks.check_files(record, work.files, FRAMES)
    yield from checks.check_pairs(record)
    yield from checks.check_drops(record, SAMPLED)
    yield from _check_readers(run.rig)
    yield from run.holdings.check()
    if run.struck.total() < LEAST_FAULTS_AN_HOUR * seconds / 3600:
        yield f"only {run.struck.total()} faults were struck"
    if is_long:
        yield from run.holdings.check_flat()
        yield from ["the camera has learned no model"] * (not run.models)


def _check_readers(rig):
    for reader, receipts in rig.readers.receipts.items():
        if missing := receipts.missing(rig.work.record, [*CAMERAS, *rig.work.files]):
            yield f"{reader}: {len(missing)} events never came, from {missing[0]}"
        if wrong := receipts.disorders:
            yield f"{reader}: {len(wrong)} events came out of turn with no gap, from {wrong[0]}"
