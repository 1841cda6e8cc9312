"""Cameras that learn: gathering frames, rounds of training, audits and their budget."""
