"""Ctrl-C, and the SIGTERM that a cluster sends at its time limit, as requests to stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def stop_request() -> Iterator[threading.Event]:
    """Set an event instead of ending the program, unless the program handles the signal itself.

    A second Ctrl-C does end it. A second SIGTERM does not: schedulers send it to a process and
    again to its group.
    """
    requested = threading.Event()
    main = threading.current_thread() is threading.main_thread()
    defaults = signal.SIG_DFL, signal.default_int_handler
    earlier = {
        number: handler
        for number in STOP_SIGNALS
        if main and (handler := signal.getsignal(number)) in defaults
    }

    def request(number: int, frame: object) -> None:
        requested.set()
        if number == signal.SIGINT:
            signal.signal(signal.SIGINT, earlier[signal.SIGINT])

    try:
        for number in earlier:
            signal.signal(number, request)
        yield requested
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
