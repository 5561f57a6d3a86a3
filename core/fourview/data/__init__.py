"""Sheets, manifests and splits, and finding studies on disk."""
