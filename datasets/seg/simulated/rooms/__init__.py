"""Furnished rooms, and the devices that scan them. Lengths are in metres, and z is up."""
