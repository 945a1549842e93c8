"""What the back ends for vendors' NPUs share."""
