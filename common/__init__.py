"""What the three scripts share. Import from the modules: this file stays empty so that `--help` is quick."""
