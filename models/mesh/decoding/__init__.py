"""Generation step by step, and the compiled loops that speed it up on a CPU."""
