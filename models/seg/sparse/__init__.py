"""Sparse 3D convolution: grids and rulebooks, two back ends with one weight layout, and the residual U-Net."""
