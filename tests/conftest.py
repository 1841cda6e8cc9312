"""Fixtures import what they need themselves: the GPU tests run without PyAV, Ray or Redis."""

import fcntl
import gc
import os
import re
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("tests.cluster", "tests.service")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Two lanes run side by side: the tests that use the demo or only compute, at a low priority, and
# the rest, cameras first. Those that both compute and keep deadlines run at the end, beside only
# those that can make do with idle time.
FIRST = re.compile(r"test_(feed|service)\.py")
IN_IDLE_TIME = re.compile(
    r"/test_(adapters|decoding|geometry|learning|mot|reconcile|sets|targets|training|video)\.py"
    r"|/test_(bad_files|downloads|extremes|for_gpus|rules|sink_policies|stillness|thinning|tiles|tracking)\.py"
)
NO_DEADLINES = re.compile(
    r"/test_(batching|engines|evaluation|journal|policies|sources|store|submit)\.py"
    r"|/test_(api|counting|evidence|fence|fuzz|limits|live_events|soak|surroundings)\.py"
    r"|/test_learn\.py::(?!test_detect_learns)"
)
ALONE = re.compile(r"test_cluster\.py|test_a_restart_of_redis")


HERE = Path(__file__)
AHEAD, HAS_BEGUN = ExitStack(), pytest.StashKey()


@contextmanager
def turn(path=HERE):
    """Whatever keeps deadlines or trains by the clock takes turns."""
    with path.open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def keep_order(item, lane):
    """The tests that run alone wait until the other lane has only its idle ones left."""
    gate = HERE.with_name("__init__.py")
    if lane == "other" and not item.config.stash.get(HAS_BEGUN, False):
        item.config.stash[HAS_BEGUN] = True
        AHEAD.enter_context(turn(gate))
    elif lane == "demo" and ALONE.search(item.nodeid):
        with turn(gate):
            pass


def is_patient(item):
    return "street" in item.fixturenames or bool(NO_DEADLINES.search(item.nodeid))


def lane_of(item):
    return "demo" if is_patient(item) or ALONE.search(item.nodeid) else "other"


def is_last(item):
    return bool(ALONE.search(item.nodeid)) or is_idle(item)


def is_idle(item):
    return not is_patient(item) and bool(IN_IDLE_TIME.search(item.nodeid))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    items.sort(key=lambda item: (is_last(item), not FIRST.search(item.nodeid)))
    for item in items if config.pluginmanager.hasplugin("xdist") else ():
        item.add_marker(pytest.mark.xdist_group(lane_of(item)))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item, nextitem):
    lane = lane_of(item) if hasattr(item.config, "workerinput") else None
    keep_order(item, lane)
    if lane == "demo":
        os.nice(max(0, 10 - os.nice(0)))
    if lane == "other" and is_idle(item):
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    gc.freeze()  # a full collection would stop the cameras, which are threads of this process
    with nullcontext() if is_patient(item) or is_idle(item) else turn():
        result = yield
    if not nextitem or is_last(nextitem):
        AHEAD.close()
    return result


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and os.environ.get("CI") and not item.get_closest_marker("gpu"):
        report.outcome = "failed"
        report.longrepr = f"only GPU tests may be skipped in CI: {report.longrepr}"
    return report


@pytest.fixture(autouse=True, scope="session")
def _own_services_only():
    for name in ("TINYWATCH_REDIS", "TINYWATCH_RAY", "TINYWATCH_DEVICE", "RAY_ADDRESS"):
        os.environ.pop(name, None)


@pytest.fixture(scope="session")
def data():
    folder = os.environ.get("TINYWATCH_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("TINYWATCH_TEST_DATA does not name the folder of public footage")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def toy():
    import torch

    from tests.toy import train_toy

    torch.set_num_threads(1)  # the other lane has the other core
    return train_toy()


@pytest.fixture(scope="session")
def street(tmp_path_factory):
    """The demo, run once for real: its model and its four cameras serve the other tests."""
    from tests.command import run

    parent = tmp_path_factory.mktemp("demo")
    with turn():
        result = run("demo", "--folder", parent)
    assert result.returncode == 0, result.stderr
    return parent / "1"


@pytest.fixture(scope="session")
def model(street):
    return street / "street"


@pytest.fixture
def redis_url():
    from tinywatch.pipeline.embedded_redis import embedded_redis
    from tinywatch.pipeline.scratch import scratch_folder

    with scratch_folder() as folder, embedded_redis(folder) as url:
        yield url


@pytest.fixture(params=["valkey", "redis-7.0", "tls"])
def any_redis(request, tmp_path_factory):
    """A server with a password that persists, of each kind that is supported."""
    from tests.servers import own_redis

    with own_redis(tmp_path_factory.mktemp("redis"), request.param) as server:
        yield server


@pytest.fixture(scope="session")
def exact(toy):
    from tinywatch.model.export import to_float_model

    return to_float_model(toy.spec, toy.network)


@pytest.fixture(scope="session")
def toy_file(exact, tmp_path_factory):
    """A model that knows red and blue, for tests that need no demo."""
    path = tmp_path_factory.mktemp("toy") / "toy"
    replace(exact, min_scores=(0.3, 0.3)).save(path)  # as training would choose them
    return path


@pytest.fixture(scope="session")
def rtsp(tmp_path_factory):
    from tests.rig.rtsp import rtsp_server

    with rtsp_server(tmp_path_factory.mktemp("rtsp")) as server:
        yield server
