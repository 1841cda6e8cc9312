"""The service under random faults. `docs/contributing.md` has the method."""
