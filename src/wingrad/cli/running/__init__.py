"""The parts of `wingrad run`: its samples, and the screen and the files that their answers go to."""
