"""The encoders, the transformer, its two decoders and the latent flow."""
