import os
import time

from data_gen.base.leases import LEASE_SECONDS, Leases, lease


def test_an_empty_lock_is_taken_over_once_it_is_older_than_a_lease(tmp_path):
    (path := tmp_path / "stage.lock").touch()
    leases = Leases()
    assert leases.try_take(path) is None
    os.utime(path, (time.time() - 2 * LEASE_SECONDS,) * 2)
    lock = leases.try_take(path)
    assert lock.is_locked
    lock.release()
    path.touch()
    os.utime(path, (0, 0))
    with lease(path) as waited:
        assert waited.is_locked
