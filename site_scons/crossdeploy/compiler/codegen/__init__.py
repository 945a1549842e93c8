"""From the IR to calls of kernels, and on to object files: the part that every target shares."""
