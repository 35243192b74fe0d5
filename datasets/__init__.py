"""File readers, built-in data, benchmark layouts, augmentation and rendering."""
