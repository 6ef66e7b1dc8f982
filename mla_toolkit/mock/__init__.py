"""A stand-in for Unity: tasks, and the player that serves them."""
