"""Mammography exams, their preprocessing and their scores."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fourview.api import FourviewError, Result, Summary, iter_scores, score, write_scores

__version__ = "0.1.0"
__all__ = ["FourviewError", "Result", "Summary", "iter_scores", "score", "write_scores"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Imported on first use, so that the command starts at once."""
        if name not in __all__:
            raise AttributeError(f"module 'fourview' has no attribute {name!r}")
        from fourview import api

        return getattr(api, name)
