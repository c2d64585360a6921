import pytest

from tests.support.kubernetes import running_control_plane
from tests.support.rota_on_kubernetes import Fleet


@pytest.fixture(scope="session")
def whole_fleet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kube")
    with running_control_plane(folder) as plane:
        fleet = Fleet(folder, plane)
        try:
            yield fleet
        finally:
            fleet.close()


@pytest.fixture
def fleet(whole_fleet):
    """With no nodes and no pods."""
    yield whole_fleet
    whole_fleet.empty()
