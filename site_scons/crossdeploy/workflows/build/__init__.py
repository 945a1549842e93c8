"""From names to a published bundle."""
