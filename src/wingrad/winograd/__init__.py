"""The mathematics of Winograd convolution: exact matrices, their error, and when they pay."""
