"""The parts of `wingrad run`: its samples, and the screen and files that their answers go to."""
