"""A model on an accelerator: split with the CPU where it must be, and compiled once for each of its sizes."""
