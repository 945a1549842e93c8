"""The reference, the metrics, and the preprocessing that samples go through."""
