"""Call a function again and again on another core, keeping its state there between calls."""

import multiprocessing
import signal
import sys
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from pymc.exceptions import SamplingError

from omics_pymc.inference.interruption import STOP_SIGNALS


class _Process:
    """A forked worker, which inherits compiled code and data."""

    def __init__(self, function: Callable[..., Any]) -> None:
        context = multiprocessing.get_context("fork")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=self._serve, args=(function, theirs), daemon=True)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*multi-threaded.*")  # idle BLAS threads count
            self._process.start()
        theirs.close()

    def _serve(self, function: Callable[..., Any], pipe: Connection) -> None:
        for number in STOP_SIGNALS:  # they reach the whole process group, but the parent decides
            signal.signal(number, signal.SIG_IGN)
        self._pipe.close()  # so that the parent's death reads as the end of the pipe
        with suppress(EOFError, OSError):
            while True:
                arguments = pipe.recv()
                try:
                    answer = function(*arguments)
                except Exception as error:
                    answer = error
                pipe.send(answer)

    def submit(self, *arguments: Any) -> None:
        with suppress(OSError):  # `result` says that the process died
            self._pipe.send(arguments)

    def result(self) -> Any:
        try:
            answer = self._pipe.recv()
        except (EOFError, OSError):
            raise SamplingError(
                "A sampling process died, most likely for lack of memory. Try fewer cores."
            ) from None
        if isinstance(answer, Exception):
            raise answer
        return answer

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()


class _Thread:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._pool = function, ThreadPoolExecutor(1)

    def submit(self, *arguments: Any) -> None:
        self._answer = self._pool.submit(self._function, *arguments)

    def result(self) -> Any:
        return self._answer.result()

    def close(self) -> None:
        self._pool.shutdown()


type Worker = _Process | _Thread


def can_fork() -> bool:
    """Forking is safe only on Linux, and a daemon, such as a Dask worker, may have no children."""
    return sys.platform == "linux" and not multiprocessing.current_process().daemon


def start_worker(function: Callable[..., Any]) -> Worker:
    """Start a worker: ``submit`` begins a call, ``result`` awaits it, ``close`` ends the worker."""
    return _Process(function) if can_fork() else _Thread(function)
