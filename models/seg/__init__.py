"""Instance segmentation of scenes by a superpoint tree (SSTNet). Everything here is z-up."""
