"""Labelled data as annotation tools export it. `loading.py` is the way in."""
