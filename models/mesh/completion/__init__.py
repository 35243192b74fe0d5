"""The whole solid from a partial scan: what the network is shown, the network, and its answer as a field."""
