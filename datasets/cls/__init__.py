"""Labelled objects: a user's folders, the published benchmarks, and the built-in shapes."""
