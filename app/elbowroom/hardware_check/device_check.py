"""Test every device: each with the machine to itself, then all at once."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from elbowroom.buffers import CPU
from elbowroom.devices import system
from elbowroom.devices.machine import gpu_device
from elbowroom.devices.pressure import CRITICAL_BYTES
from elbowroom.errors import UserError
from elbowroom.hardware_check.device_tester import DeviceTester
from elbowroom.hardware_check.results import DeviceResult
from elbowroom.ipc.check_protocol import Reach, Reached
from elbowroom.ipc.engine_build import EngineBuild
from elbowroom.ipc.protocol import ReadGpus
from elbowroom.progress import Cancel, OnProgress, Progress
from elbowroom.runtime.supervisor import Worker
from elbowroom.settings import LoadSettings
from elbowroom.sizes import GIB, MIB, format_size

PATIENCE_S = 120  # a GPU may compile its code at the first matmul
REMOTE_PATIENCE_S = 20
_TICK_S = 0.1
_FILLING_SHARE = 0.25  # of the time, at most
_LEAST_TURN_S = 0.25
# A long soak goes round several times, so that it has tested everything whenever it is stopped.
_ROUND_ITERATIONS = 500
LEAST_BYTES = 8 * MIB
_SYSTEM_BYTES = 512 * MIB
_REMOTE_BYTES = 256 * MIB  # twice the largest cache of a GPU, and still quick to send
_GPU_BYTES = 16 * GIB
_CACHES = 3


class DeviceCheck:
    """`on_progress` is called on the caller's thread, and may raise to stop the work."""

    def __init__(self, settings: LoadSettings, on_progress: OnProgress) -> None:
        self.build = EngineBuild()
        self._settings, self._on_progress = settings, on_progress
        self._testers: list[DeviceTester] = []
        self._stop = Cancel()
        self._done = 0.0

    @property
    def results(self) -> tuple[DeviceResult, ...]:
        found = (result for tester in self._testers for result in tester.results)
        return tuple(
            replace(result, device=gpu_device(index - 1) if index else CPU)
            for index, result in enumerate(found)
        )

    def run(self, iterations: int | None, seconds: float) -> None:
        """For `seconds`, unless `iterations` is given."""
        deadline = time.monotonic() + seconds
        with ExitStack() as workers:
            self._in_parallel("Starting the engine", [partial(self._open, workers)])
            self._in_parallel("Reaching the devices", [each.reach for each in self._testers])
            self._fill(math.inf if iterations else seconds * _FILLING_SHARE)
            if iterations is None:
                self._round(math.inf, deadline, 1 - self._done)
                return
            share = (1 - self._done) / iterations
            for done in range(0, iterations, _ROUND_ITERATIONS):
                count = min(_ROUND_ITERATIONS, iterations - done)
                self._round(count, math.inf, share * count)

    def _open(self, workers: ExitStack) -> None:
        first = workers.enter_context(Worker())
        gpus = first.ask(ReadGpus(), cancel=self._stop)
        self.build = first.build
        requests = [Reach(PATIENCE_S, gpu=index) for index in range(len(gpus))]
        requests += [
            Reach(REMOTE_PATIENCE_S, remote=remote)
            for remote in dict.fromkeys(self._settings.remote)
        ]
        self._testers = [
            DeviceTester(first, Reach(PATIENCE_S, self._settings.threads), self._stop),
            *(DeviceTester(workers.enter_context(Worker()), each, self._stop) for each in requests),
        ]

    def _fill(self, seconds: float) -> None:
        limit = self._settings.memory_limit
        reached = [tester.reached for tester in self._testers]
        sizes = iter(budgets(reached, system.available_memory(), limit))
        shares = {tester: [next(sizes) for _ in tester.reached] for tester in self._testers}
        advice = "Free some memory" + (", or raise the memory limit." if limit else ".")

        def fill(tester: DeviceTester) -> None:
            for position, size in enumerate(shares[tester]):
                if size >= LEAST_BYTES:
                    tester.fill(position, size, seconds / len(shares[tester]))
                    continue
                spare, least = format_size(size), format_size(LEAST_BYTES)
                cause = f"Only {spare} can be spared for it, and the tests need {least}."
                tester.give_up(position, f"{cause} {advice}")

        total = sum(map(sum, shares.values())) or 1
        self._in_parallel(
            "Filling their memory",
            [partial(fill, tester) for tester in self._testers],
            share=0.1,
            fraction=lambda: sum(result.memory_bytes for result in self.results) / total,
        )

    def _round(self, iterations: float, deadline: float, share: float) -> None:
        """Each turn gets its part of the time that is left, which makes up for a slow device."""
        devices = [(each, position) for each in self._testers for position in each.positions]
        share /= len(devices) + 1
        names = [result.device for result in self.results if not result.problem]
        for done, (tester, position) in enumerate(devices):
            turn = _Turn([tester], iterations, _part(deadline, len(devices) + 1 - done))
            job = partial(turn.take, tester, position)
            self._in_parallel(f"Testing {names[done]}", [job], share, turn.fraction)
        testers = [tester for tester in self._testers if tester.positions]
        turn = _Turn(testers, iterations, _part(deadline, 1))
        jobs = [partial(turn.take, tester, None) for tester in testers]
        self._in_parallel("Testing all devices at once", jobs, share, turn.fraction)

    def _in_parallel(
        self,
        label: str,
        jobs: Iterable[Callable[[], None]],
        share: float = 0,
        fraction: Callable[[], float] = lambda: 0,
    ) -> None:
        with ThreadPoolExecutor(len(self._testers) + 1, "hardware check") as threads:
            running = {threads.submit(job) for job in jobs}
            try:
                while running:
                    self._on_progress(Progress(label, self._done + share * min(1, fraction()), 1))
                    _keep_the_machine_running()
                    ended, running = wait(running, _TICK_S)
                    for job in ended:
                        job.result()
            except BaseException:
                self._stop.set()
                raise
        self._done += share


class _Turn:
    """It lasts until the time is up, or until each tester has done its iterations.

    A quick device goes on meanwhile, so that the slow ones are never tested without load. A slow
    one begins no iteration that would mostly lie past the end.
    """

    def __init__(self, testers: list[DeviceTester], iterations: float, seconds: float) -> None:
        self._iterations, self._seconds = iterations, seconds
        self._counts = dict.fromkeys(testers, 0)
        self._started = time.monotonic()

    def fraction(self) -> float:
        counts = (count for tester, count in self._counts.items() if tester.positions)
        elapsed = time.monotonic() - self._started
        return max(min(counts, default=0) / self._iterations, elapsed / self._seconds)

    def take(self, tester: DeviceTester, position: int | None) -> None:
        """Without a position, strain all of the tester's devices."""
        while tester.positions if position is None else position in tester.positions:
            if self._is_over(self._counts[tester]):
                break
            if position is None:
                tester.strain()
            else:
                tester.iterate(position)
            self._counts[tester] += 1
        if position is None:
            tester.read_facts()

    def _is_over(self, count: int) -> bool:
        if not count:
            return False
        elapsed = time.monotonic() - self._started
        return self.fraction() >= 1 or elapsed + elapsed / count / 2 > self._seconds


def _part(deadline: float, parts: int) -> float:
    return max(_LEAST_TURN_S, (deadline - time.monotonic()) / parts)


def _keep_the_machine_running() -> None:
    if (available := system.available_memory()) < CRITICAL_BYTES:
        raise UserError(
            f"The check was ended: only {format_size(available)} of RAM was left.",
            "Close other programs, and run it again.",
        )


def budgets(
    workers: Sequence[Sequence[Reached]], available_bytes: int, memory_limit: int | None
) -> list[int]:
    """For each device in turn: never more than half of what is free, wherever it is counted.

    The memory limit holds for all of the workers together.
    """
    devices = [reached for worker in workers for reached in worker]
    held = sum(max(reached.worker_bytes for reached in worker) for worker in workers if worker)
    sizes = [min(_wanted(reached), reached.device.free_bytes // 2) for reached in devices]
    shared = [reached.device.unified for reached in devices]
    sizes = _within((available_bytes - held) // 2, sizes, shared)
    if memory_limit is None:
        return sizes
    if memory_limit < held:
        return [0] * len(devices)
    in_process = [reached.device.unified and not reached.device.remote for reached in devices]
    return _within(memory_limit - held, sizes, in_process)


def _wanted(reached: Reached) -> int:
    if reached.device.remote:
        return _REMOTE_BYTES
    if reached.device.unified:
        return max(_SYSTEM_BYTES, _CACHES * reached.cache_bytes)
    return _GPU_BYTES


def _within(limit: int, sizes: list[int], is_bound: list[bool]) -> list[int]:
    total = sum(size for size, bound in zip(sizes, is_bound, strict=True) if bound)
    if total <= max(0, limit):
        return sizes
    return [
        size * max(0, limit) // total if bound else size
        for size, bound in zip(sizes, is_bound, strict=True)
    ]
