"""The source text of each kind of kernel."""
