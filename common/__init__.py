"""What the three scripts share. Import from the modules: this file stays empty so that `--help` is quick."""

__import__(__name__.removesuffix("common") + "moved")  # released import paths keep working
