import gc
import re
import signal
from contextlib import closing

import pytest
from hypothesis import HealthCheck, Phase, settings

pytest.register_assert_rewrite("tests.support")
from tests.support.live import Site, plain_env  # noqa: E402
from tests.support.postgres import running_postgres  # noqa: E402
from tests.support.warm import WarmProcesses  # noqa: E402

settings.register_profile(
    "seeded",
    derandomize=True,
    phases=[Phase.generate],  # shrinking a cluster takes minutes
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile(
    "thorough",
    settings.get_profile("seeded"),
    derandomize=False,
    phases=list(Phase),
    max_examples=2000,
)
settings.register_profile("quick", settings.get_profile("seeded"), max_examples=15)
settings.load_profile("seeded")

# What `make test` leaves to `make test-all`: tests that use these fixtures, or whose ids match.
HEAVY_FIXTURES = {"browser", "postgres", "whole_fleet"}
HEAVY_FILES = (
    "tests/compatibility/test_upgrading.py",
    "tests/live/test_containers.py",
    "tests/live/test_spark_on_yarn.py",
    "tests/live/test_training.py",
    "tests/slurm/test_clients.py",
    "tests/slurm/test_mpi.py",
    "tests/slurm/test_step_containers.py",
)
HEAVY_TESTS = re.compile(
    r"""
    # These need large outside tools.
    \[.*postgresql
    | test_generated_requests
    # These keep a server busy for many seconds.
    | test_a_short_run_of_random_kills
    | test_floods.py::test_(forecasts|large_)
    | test_full_disks.py::test_(a_flood|one_users_many_logs|run_delivers_every_byte)
    | test_stuck.py::test_a_large_snapshot
    | test_on_stand_ins.py::test_every_check_passes
    # Each of these starts new interpreters, and `make test` has other cases of the same test.
    | test_a_fault_in_any_part.*(EOFError|KeyError)
    | test_durations_timers_and_charges_survive_a_step\[(server-7200|agent--7200)
    """,
    re.VERBOSE,
)
SLOW_FOLDERS = (
    "tests/gpu",
    "tests/kube",
    "tests/live",
    "tests/manual",
    "tests/sim",
    "tests/slurm",
    "tests/compatibility",
)


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    """Marks the heavy tests, and puts the slow files first, so that quick ones fill the end."""
    items.sort(key=lambda item: not item.nodeid.startswith(SLOW_FOLDERS))
    items.sort(key=lambda item: not item.nodeid.startswith(HEAVY_FILES))
    for item in items:
        is_named = item.nodeid.startswith(HEAVY_FILES) or HEAVY_TESTS.search(item.nodeid)
        if is_named or HEAVY_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.heavy)


def pytest_configure():
    """Under nohup or `&`, commands would inherit "ignore" for the signals that tests send them."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def pytest_collection_finish():
    gc.freeze()  # or every full collection would go over all that the tests import
    gc.set_threshold(10_000)


def pytest_addoption(parser):
    parser.addoption(
        "--seeds", type=int, default=100, help="for simulated faults, random clusters and folders"
    )
    parser.addoption(
        "--fresh-processes", action="store_true", help="start a new interpreter for every command"
    )
    parser.addoption("--yarn-cases", metavar="FILE", help="YARN scenarios to run instead of ours")
    parser.addoption("--spark-cases", metavar="FILE", help="Spark cases to run instead of ours")


@pytest.fixture(scope="session", autouse=True)
def _forked_commands(request):
    with closing(WarmProcesses(plain_env())) as warm:
        Site.warm = None if request.config.getoption("fresh_processes") else warm
        yield


@pytest.fixture
def fresh_processes(monkeypatch):
    """For a test of how rota's processes start or end: each is a new interpreter."""
    monkeypatch.setattr(Site, "warm", None)


@pytest.fixture(scope="session")
def scaled(request):
    """Gives a number of repetitions, in proportion to `--seeds`. The argument is that for 100."""
    return lambda count: max(1, count * request.config.getoption("seeds") // 100)


@pytest.fixture(scope="session")
def postgres():
    with running_postgres() as server:
        yield server
