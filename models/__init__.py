"""Networks, with their losses and metrics. Nothing here knows of ranks or of run folders."""
