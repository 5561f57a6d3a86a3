"""The clock is passed to whatever needs the time, so that a test can set it."""

from collections.abc import Callable

Clock = Callable[[], float]  # seconds since the epoch
