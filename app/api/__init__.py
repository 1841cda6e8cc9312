"""The HTTP API. Routes parse, call the client and answer; `guard.py` stands before all of them."""
