"""One model for one board: its steps, and the check that it must pass."""
