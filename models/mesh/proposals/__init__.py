"""Vertices proposed from the input cloud, and the local features by which the face decoder chooses among them."""
