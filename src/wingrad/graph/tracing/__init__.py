"""`wg.function`: the user's Python runs at each call, on placeholders, and a program is reused."""
