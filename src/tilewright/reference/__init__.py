"""The independent reference and the check against it."""
