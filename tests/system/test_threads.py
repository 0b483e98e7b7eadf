import itertools
import multiprocessing
import os
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from tenor.system.threads import in_parallel, made_once, thread_count, unshared, without_warnings


@pytest.fixture(autouse=True)
def _three_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)


def test_pieces_run_together_each_on_one_thread_and_come_back_in_order():
    together = threading.Barrier(3, timeout=30)

    def work(item):
        together.wait()
        return item, thread_count()

    assert list(in_parallel(work, range(30))) == [(item, 1) for item in range(30)]


def test_the_callers_threads_keep_their_count():
    list(in_parallel(abs, range(5)))
    with unshared(), ThreadPoolExecutor(1) as other:
        assert (torch.get_num_threads(), thread_count(), other.submit(torch.get_num_threads).result()) == (1, 3, 3)
    assert torch.get_num_threads() == 3


def test_work_may_share_out_its_own_parts():
    assert list(in_parallel(lambda n: sum(in_parallel(abs, range(n))), range(8))) == [0, 0, 1, 3, 6, 10, 15, 21]


def test_an_error_reaches_the_caller_and_an_endless_input_is_read_no_further():
    items = itertools.count(-2)
    with pytest.raises(ZeroDivisionError):
        list(in_parallel(lambda item: 1 / item, items))
    assert next(items) < 20


def sizes(items):
    return list(in_parallel(abs, items))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="this system can't fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_does_not_wait_for_its_parents_threads():
    sizes([-1, -2])
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(sizes, [[-1, -2]]).get(30) == [1, 2]


def test_threads_that_ask_together_share_one_result():
    slowly = made_once(lambda: time.sleep(0.05) or object())
    assert len(set(in_parallel(lambda _: slowly(), range(6)))) == 1


def test_threads_leave_the_programs_warnings_as_they_were():
    before = list(warnings.filters)

    def work(item):
        time.sleep(0.01 * item)
        with without_warnings():
            time.sleep(0.03)

    list(in_parallel(work, range(3)))
    assert warnings.filters == before


@pytest.mark.skipif(sys.platform != "linux", reason="only there does PyTorch use GNU's OpenMP")
@pytest.mark.parametrize(("chosen", "spins"), [({}, 3000), ({"OMP_WAIT_POLICY": "PASSIVE"}, 0)])
def test_pytorchs_threads_spin_briefly_unless_the_user_chose_otherwise(chosen, spins):
    plain = {name: value for name, value in os.environ.items() if not name.startswith(("OMP_", "GOMP_"))}
    command, environment = (
        [sys.executable, "-c", "import tenor, torch"],
        plain | chosen | {"OMP_DISPLAY_ENV": "VERBOSE"},
    )
    assert (
        f"GOMP_SPINCOUNT = '{spins}'" in subprocess.run(command, env=environment, capture_output=True, text=True).stderr
    )
