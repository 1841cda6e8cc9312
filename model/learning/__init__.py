"""A camera that learns from a teacher: its frames, their labels, mining and the gate."""
