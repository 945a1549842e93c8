"""Commands that only report."""
