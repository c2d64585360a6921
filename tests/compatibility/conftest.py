import pytest

from tests.compatibility.release import RELEASES


@pytest.fixture(scope="module", params=sorted(each.name for each in RELEASES.glob("[!.]*")))
def release(request):
    """The folder of what was recorded from one release."""
    return RELEASES / request.param
