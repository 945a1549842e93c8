"""Choices of tiling that were measured on a device."""
