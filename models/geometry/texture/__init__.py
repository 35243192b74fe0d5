"""Colour and detail for a compact mesh: unwrap it, and bake what a mesh, a cloud or a photograph shows."""
