"""GAACOA, a hybrid of a genetic algorithm and an ant colony, and its proof on the TSP."""
