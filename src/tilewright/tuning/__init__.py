"""A run over cases: budgets, resuming and results."""
