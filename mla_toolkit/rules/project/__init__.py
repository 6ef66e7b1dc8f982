"""Rules about the scenes, prefabs and scripts of a Unity project."""
