"""A running player: the connection, the probe and its logs."""
