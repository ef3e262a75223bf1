"""Keeping computations attached: a thread for each, in one process or several."""

from __future__ import annotations

import contextlib
import gc
import multiprocessing
import multiprocessing.connection
import os
import random
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from multiprocessing.process import BaseProcess

import psycopg

from ._binding import Definition
from ._errors import FlowError
from ._session import Session, log

_TICK_SECONDS = 0.1
_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 5.0
_OBJECTS_PER_COLLECTION = 200_000
_SIGNALS = (signal.SIGTERM, signal.SIGINT)


@dataclass
class Job:
    conninfo: str
    pipeline: str
    definitions: Sequence[Definition]
    stop: threading.Event


class _Worker(threading.Thread):
    def __init__(self, job: Job, definition: Definition) -> None:
        super().__init__(name=f"{job.pipeline}.{definition.name}", daemon=True)
        self.error: BaseException | None = None
        self._job = job
        self._definition = definition
        self._session: Session | None = None
        self._pause = _FIRST_PAUSE_SECONDS

    def run(self) -> None:
        stop = self._job.stop
        while not stop.is_set():
            try:
                self._serve()
            except psycopg.Error as error:
                if self._session is None and not isinstance(error, psycopg.OperationalError):
                    self.error = error  # The connection string is wrong.
                    return
                log.warning("%s: will connect again: %s", self.name, error)
                stop.wait(self._pause * random.uniform(0.5, 1))
                self._pause = min(self._pause * 2, _LONGEST_PAUSE_SECONDS)
            except BaseException as error:
                self.error = error
                return

    def _serve(self) -> None:
        job = self._job
        session = self._session = Session(job.conninfo, job.pipeline, self._definition)
        with contextlib.closing(session):
            session.attach()
            log.info("%s: attached", self.name)
            while True:
                session.await_work()
                if job.stop.is_set():
                    return
                session.run_epoch()
                self._pause = _FIRST_PAUSE_SECONDS
                if job.stop.is_set():
                    return

    def tick(self) -> None:
        if session := self._session:
            session.tick()
            if self._job.stop.is_set():
                with contextlib.suppress(psycopg.Error):
                    session.interrupt()


@contextlib.contextmanager
def _stopping_on_signals(stop: threading.Event) -> Iterator[None]:
    """The same signal again ends the process at once, as for a handler that hangs."""

    def on_signal(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        stop.set()

    is_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, on_signal) for number in _SIGNALS if is_main}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextlib.contextmanager
def _collecting_less_often() -> Iterator[None]:
    """A batch's objects die together, yet searching them for cycles can cost a quarter more."""
    young, *older = gc.get_threshold()
    gc.set_threshold(young and max(young, _OBJECTS_PER_COLLECTION), *older)
    try:
        yield
    finally:
        gc.set_threshold(young, *older)


def _run_threads(job: Job, should_stop: Callable[[], bool]) -> None:
    workers = [_Worker(job, definition) for definition in job.definitions]
    for worker in workers:
        worker.start()
    while alive := [worker for worker in workers if worker.is_alive()]:
        alive[0].join(_TICK_SECONDS)
        if should_stop() or any(worker.error for worker in workers):
            job.stop.set()
        for worker in alive:
            worker.tick()
    for worker in workers:
        if worker.error:
            raise worker.error


class _Child:
    def __init__(self, job: Job) -> None:
        # Forking lets handlers be closures, and runs the program's set-up once.
        context = multiprocessing.get_context("fork")
        self.pipe, theirs = context.Pipe()
        self.started = time.monotonic()
        self.process: BaseProcess = context.Process(
            target=self._main, args=(job, theirs, os.getpid())
        )
        self.process.start()
        theirs.close()

    @staticmethod
    def _main(job: Job, pipe: multiprocessing.connection.Connection, parent: int) -> None:
        # A terminal or a service manager signals the whole group, and the parent decides.
        for number in _SIGNALS:
            signal.signal(number, lambda *_: None)

        def should_stop() -> bool:
            if os.getppid() != parent:
                os._exit(1)
            return pipe.poll()

        job.stop = threading.Event()
        try:
            _run_threads(job, should_stop)
        except (FlowError, psycopg.Error) as error:
            pipe.send(error)

    def stop(self) -> None:
        with contextlib.suppress(OSError):
            self.pipe.send("stop")

    def error(self) -> Exception | None:
        """Once it has ended."""
        with contextlib.suppress(EOFError, OSError):
            error: Exception | None = self.pipe.recv() if self.pipe.poll() else None
            return error
        return None


def _run_processes(job: Job, processes: int) -> None:
    children = [_Child(job) for _ in range(processes)]
    try:
        while not job.stop.is_set():
            time.sleep(_TICK_SECONDS)
            for at, child in enumerate(children):
                if child.process.is_alive():
                    continue
                if error := child.error():
                    raise error
                if time.monotonic() > child.started + 1:
                    log.warning("a process ended with %s; replacing it", child.process.exitcode)
                    children[at] = _Child(job)
    finally:
        for child in children:
            child.stop()
        for child in children:
            child.process.join()


def run(job: Job, processes: int) -> None:
    with _stopping_on_signals(job.stop), _collecting_less_often():
        if processes == 1:
            _run_threads(job, lambda: False)
        else:
            _run_processes(job, processes)
