"""Figures that judge scores against outcomes. Nothing here needs torch."""
