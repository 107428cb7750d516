import threading
from dataclasses import dataclass

from tilewright.base.cached import cached_property


def test_a_value_is_computed_once_for_each_frozen_instance():
    calls = []

    @dataclass(frozen=True)
    class Square:
        side: int

        @cached_property
        def area(self):
            calls.append(self.side)
            return self.side**2

    small, large = Square(2), Square(3)
    assert (small.area, large.area, small.area, calls) == (4, 9, 4, [2, 3])


def test_threads_compute_side_by_side_and_agree():
    both, seen = threading.Barrier(2, timeout=60), []

    class Shared:
        @cached_property
        def value(self):
            both.wait()
            return object()

    shared = Shared()
    other = threading.Thread(target=lambda: seen.append(shared.value))
    other.start()
    mine = shared.value
    other.join()
    assert seen == [mine]
