"""Pictures for whoever watches: a running stream's from its worker, and a file's from the file."""
