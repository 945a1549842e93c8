"""What is done with a bundle on a device."""
