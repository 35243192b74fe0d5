"""A mesh as a sequence: snapped to a grid, walked face by face, and spelled as tokens."""
