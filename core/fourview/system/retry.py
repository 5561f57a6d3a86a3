"""Repeat a step in a thread, pausing for longer after each failure in a row."""

import threading
from collections.abc import Callable


def back_off(failures: int, longest: float) -> float:
    """Return half a second after the first failure, doubling up to `longest`."""
    return min(0.25 * 2.0 ** min(failures, 30), longest)


def repeat(
    step: Callable[[], object],
    stopping: threading.Event,
    on_error: Callable[[Exception], object],
    longest_pause: float,
    interval: float = 0,
) -> None:
    """Call `step` every `interval` seconds until `stopping` is set, whatever it raises."""
    failures = 0
    while not stopping.wait(interval):
        try:
            step()
            failures = 0
        except Exception as error:  # noqa: BLE001  (the work must go on)
            failures += 1
            if not stopping.is_set():
                on_error(error)
            stopping.wait(back_off(failures, longest_pause))
