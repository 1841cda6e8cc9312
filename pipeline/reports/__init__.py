"""What a detection job writes beside its events: other formats, counts, and events of rules."""
