"""Mammography exams, their preprocessing and their scores."""

__version__ = "0.1.0"
