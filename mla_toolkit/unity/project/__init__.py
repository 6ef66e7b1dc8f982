"""Behaviors as the scenes and prefabs of a Unity project declare them."""
