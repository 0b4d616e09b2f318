"""Bind each buffer to its NUMA nodes before its pages exist.

The policy is set for each buffer and not for the process. Otherwise the file's cache, which
reading the model fills, would take the fast memory too.
"""

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from elbowroom.devices import numa
from elbowroom.llamacpp.memory.host_buffers import Releases, around_allocations, buffer_start
from elbowroom.planning.numa_placement import NumaPlacement, in_turn


class NumaPlacer:
    """Until `settle` it insists on a node that has room.

    Given only a preference, the kernel goes to another node sooner than drop cached files.
    """

    def __init__(self, placement: NumaPlacement) -> None:
        self.refusal = ""  # the system's reason, if it has forbidden a call
        self._placement = placement
        self._is_settled = False
        self._parts: dict[int, Counter[int]] = {}  # by buffer: its bytes in each room
        self._releases = Releases(self._forget)

    @contextmanager
    def placing(self, gpus: tuple[int, ...] = ()) -> Iterator[None]:
        """Every buffer that is allocated in this time must be freed in it too, or never."""
        with ExitStack() as stack:
            if self._placement.cpus and sys.platform == "linux":
                stack.callback(self._attempt, numa.keep_threads_on, os.sched_getaffinity(0))
                self._attempt(numa.keep_threads_on, self._placement.cpus)
            if self._placement.budgets:
                stack.enter_context(around_allocations(self._place, gpus))
            yield

    def settle(self) -> None:
        """Other programs may take the room later, and insisting would then end this process."""
        self._is_settled = True
        for buffer in self._parts:
            self._apply(buffer)

    def _place(self, size: int, allocate: Callable[[], int | None]) -> int | None:
        parts = in_turn(size, self._left(), range(len(self._placement.budgets)))
        # A GPU's driver makes pinned pages as it allocates, and they cannot move afterwards.
        first = next(iter(parts), 0)
        self._attempt(numa.set_for_thread, *self._policy(first, may_insist=False))
        buffer = allocate()
        self._attempt(numa.set_for_thread, numa.Mode.DEFAULT)
        if buffer:
            self._parts[buffer] = parts
            self._releases.watch(buffer)
            self._apply(buffer)
        return buffer

    def _apply(self, buffer: int) -> None:
        start, left = buffer_start(buffer), self._left()
        for room, length in self._parts[buffer].items():
            chosen = self._policy(room, may_insist=left[room] >= 0)
            self._attempt(numa.set_for_range, start, length, *chosen)
            start += length

    def _policy(self, room: int, may_insist: bool) -> tuple[numa.Mode, tuple[int, ...]]:
        mode, nodes = self._placement.mode, self._placement.budgets[room].nodes
        # Only interleaving draws on the bandwidth of several nodes at once.
        if mode == "interleave" or len(nodes) > 1:
            return numa.Mode.INTERLEAVE, nodes
        insists = may_insist and (mode == "fast" or not self._is_settled)
        return numa.Mode.BIND if insists else numa.Mode.PREFERRED, nodes

    def _left(self) -> list[int]:
        used = sum(self._parts.values(), Counter[int]())
        return [room.bytes - used[index] for index, room in enumerate(self._placement.budgets)]

    def _forget(self, buffer: int) -> None:
        """A small buffer lies in the heap, where its policy would pass to whatever comes next."""
        if size := self._parts.pop(buffer).total():
            start = buffer_start(buffer)
            self._attempt(numa.set_for_range, start, size, numa.Mode.DEFAULT, ())

    def _attempt(self, call: Callable[..., None], *arguments: Any) -> None:
        try:
            call(*arguments)
        except OSError as error:
            self.refusal = self.refusal or error.strerror or str(error)
