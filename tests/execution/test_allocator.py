"""Temporary arrays on a Dask worker reuse their pages."""

import os
import platform

import numpy as np
import pytest
from distributed import Client, LocalCluster

from rmt_dask.execution.allowance import Allowance

resource = pytest.importorskip("resource", reason="counts page faults as POSIX does")
pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="another allocator")
PAGES = 64  # of one temporary


@pytest.mark.parametrize("users_own", [{}, {"MALLOC_MMAP_THRESHOLD_": "4096"}])
@pytest.mark.slow
def test_temporaries_fault_no_pages_in_unless_the_user_has_tuned_the_allocator(users_own):
    def faults_per_temporary():
        x = np.ones(PAGES * os.sysconf("SC_PAGE_SIZE") // 8)
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        for _ in range(200):
            np.sqrt(x)
        return (resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before) / 200

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "env": users_own}
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        faults = client.submit(Allowance().call, faults_per_temporary).result()
    assert faults < 2 if not users_own else faults > PAGES / 2
