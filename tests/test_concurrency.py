"""The shared thread pool."""

import itertools
import threading
import time

import pytest

from contra_db.concurrency import get_cancel_flag, map_ordered


def test_map_ordered_preserves_the_order_of_items():
    def compute_square(item):
        time.sleep(0.001 * (item % 3))
        return item * item

    assert list(map_ordered(compute_square, range(20), threads=3)) == [item * item for item in range(20)]


def test_map_ordered_buffers_two_items_per_thread():
    items = itertools.count()
    results = map_ordered(str, items, threads=2)
    assert next(results) == "0"
    results.close()
    assert next(items) == 5


def test_map_ordered_cancels_running_tasks_after_an_error():
    started, flag_values = threading.Event(), []

    def run_task(item):
        if item == 0:
            started.wait(10)
            raise ZeroDivisionError
        started.set()
        deadline = time.monotonic() + 10
        while not get_cancel_flag()[0] and time.monotonic() < deadline:
            time.sleep(0.001)
        flag_values.append(get_cancel_flag()[0])

    with pytest.raises(ZeroDivisionError):
        list(map_ordered(run_task, range(2), threads=2))
    assert flag_values == [1]
    assert get_cancel_flag()[0] == 0


def test_finished_inner_map_does_not_cancel_the_outer_map():
    def run_task(item):
        return sum(map_ordered(abs, range(item))), get_cancel_flag()[0]

    assert list(map_ordered(run_task, [3, 4])) == [(3, 0), (6, 0)]
