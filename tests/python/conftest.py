import os
from pathlib import Path
from unittest import mock

import pytest

pytest.register_assert_rewrite("arrays")


@pytest.fixture(scope="session")
def repository():
    return Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def cluster():
    """A Dask client with two worker processes on loopback. It is not the default scheduler."""
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    # Starting the workers sets OMP_NUM_THREADS in this process too, where later tests would see it.
    with mock.patch.dict(os.environ):
        workers = LocalCluster(n_workers=2, processes=True, **options)
    with workers, Client(workers, set_as_default=False) as client:
        yield client
