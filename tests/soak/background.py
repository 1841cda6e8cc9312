import threading


class Background:
    """Its `_run` has a thread for the `with` block, and returns once `_stop` is set."""

    def __enter__(self):
        self._stop, self._thread = threading.Event(), threading.Thread(target=self._run)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()
