"""Scoring and generation, with and without hints."""
