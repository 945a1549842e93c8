"""Timing and tuning on a device."""
