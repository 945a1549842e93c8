"""Layout, fusion, quantisation and Winograd's method: what is decided on the IR."""
