"""Hand-vectorised CPU loops, each beside the plain version that it is tested against."""
