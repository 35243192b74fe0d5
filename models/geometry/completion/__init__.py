"""Whole objects from a scan that shows only some sides of them. No network is involved, and z is up."""
