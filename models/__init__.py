"""Networks, with their losses and metrics. Nothing here knows of ranks or of run folders."""

__import__(__name__.removesuffix("models") + "moved")  # released import paths keep working
