"""The service: what is wanted of it, kept in Redis, and the loop that carries that out."""
