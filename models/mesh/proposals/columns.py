"""The columns of the face decoder's two input vectors. Stored weights depend on their order."""

# The points' support for an edge: bare points in its three thirds on either side, and then single numbers.
BARE_LEFT, BARE_RIGHT, COVERED_BESIDE, EXPECTED_BESIDE, PLANES_BESIDE, EDGE_SUPPORT = 0, 3, 6, 7, 8, 9
# Their support for a face: points in its four quarters, single numbers, then three for each of its two new edges.
IN_QUARTERS, ON_FACE, ON_PLANE, STILL_BARE, OVERLAPPING, REVERSED, CROSSING, HEIGHT = 0, *range(4, 11)
EXPECTED, LACKING, FLAT_BESIDE, CREASE_BESIDE, RIM_BESIDE = range(11, 16)
FACE_SUPPORT = FLAT_BESIDE + 2 * 3

# A step. WHICH_CORNER is one-hot; it, GATE_DIRECTION and GATE_PLANE take three columns each.
WHICH_CORNER, NEW_PIECE, AFTER_NEW_VERTEX, GATE_LENGTH, GATE_DIRECTION, GATE_PLANE = 0, 3, 4, 5, 6, 9
BARE_SHARE, BARE_POINTS, IDLE, FACES_SO_FAR, OPEN_EDGES, SIGNED, SPACING, TOLERANCE, GATE_POINTS = range(12, 21)
STEP_FEATURES = GATE_POINTS + EDGE_SUPPORT

# A new edge of the face that a listed vertex would make, and that face's shape.
LENGTH, SLOPE, AXES_KEPT, IS_LEVEL, REPEATS_EDGE, CLOSES_EDGE, EDGE_FEATURES = range(7)
COSINE_A, COSINE_B, COSINE_C, WIDTH, BEND_COSINE, BEND_SINE, FACES_AN_AXIS, FACES_UP, PARALLELOGRAM = range(9)
RIGHT_ANGLE, HOLDS_PLACED, PASSES_PROPOSAL, HOLDS_PROPOSAL, HOLDS_EDGE, SHAPE_FEATURES = range(9, 15)

# A listed vertex: its own numbers, then where each of the groups above starts.
IS_PLACED, HAS_OPEN_EDGE, VALENCE, IS_OUTLINE, GAP, OVERSHOOT, MEETINGS, SMALLEST, SURROUNDED = range(9)
BARE_WITNESSES, RANK, NORMALS_SIGNED, ABOVE_LOWEST, EDGE_AC = range(9, 14)
EDGE_BC = EDGE_AC + EDGE_FEATURES
SHAPE = EDGE_BC + EDGE_FEATURES
FACE_POINTS = SHAPE + SHAPE_FEATURES
EDGE_POINTS = FACE_POINTS + FACE_SUPPORT
VERTEX_FEATURES = EDGE_POINTS + EDGE_SUPPORT
