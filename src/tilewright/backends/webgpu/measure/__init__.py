"""The timer and the peers."""
