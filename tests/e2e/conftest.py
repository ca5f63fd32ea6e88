import pytest

from tests.lab import Cluster, Installation


@pytest.fixture(scope="session")
def installed(tmp_path_factory, ca):
    """One replica on a shared cluster. Each test sets its own configuration, and restarts nothing."""
    folder = tmp_path_factory.mktemp("installed")
    with (
        Cluster(folder / "cluster", ca) as cluster,
        Installation(cluster, folder / "pullguard") as installation,
    ):
        yield installation
        assert installation.metric("admissions_total", result="error") == 0
        assert "Traceback" not in installation.replicas[0].output()


@pytest.fixture
def api(installed):
    return installed.cluster
