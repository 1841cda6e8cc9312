"""Detectors that other libraries define, behind the interface of `engine.py`."""
