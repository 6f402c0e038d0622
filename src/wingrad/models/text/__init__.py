"""From texts to the inputs of a network."""
