"""Snapshots and clips of events: making them, keeping them, and fetching them."""
