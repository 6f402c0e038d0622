"""The layers: thin modules that hold settings and weights for `wingrad.nn.functional`."""
