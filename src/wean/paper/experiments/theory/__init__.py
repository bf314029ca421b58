"""A module for each result of the paper's theory.

Each has a `Settings` class, its `QUICK` values, and `reproduce(settings) -> Findings`. Heavy
imports are lazy, since the command line loads every one of them.
"""
