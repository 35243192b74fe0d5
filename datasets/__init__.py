"""File readers, built-in data, benchmark layouts, augmentation and rendering."""

__import__(__name__.removesuffix("datasets") + "moved")  # released import paths keep working
