"""From boxes to events that people act on: tracks, zones and lines."""
