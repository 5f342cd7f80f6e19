"""The worker process, timing and peers."""
