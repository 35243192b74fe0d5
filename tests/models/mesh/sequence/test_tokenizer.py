import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tercet.datasets.io import find_files, read_geometry
from tercet.models.mesh import Frame, Tokenizer, TokenizerConfig, snap
from tercet.models.mesh.proposals.surface import empty_surface
from tercet.models.mesh.proposals.targets import training_targets
from tercet.models.mesh.sequence.grid import tidy
from tercet.models.mesh.sequence.tokenizer import COORDINATE, END, LEFT, PIECE, RIGHT
from tercet.models.mesh.sequence.walk import walk

soups = st.tuples(
    st.lists(st.tuples(*[st.integers(0, 7)] * 3), min_size=9, max_size=9),
    st.lists(st.tuples(*[st.integers(0, 8)] * 3), min_size=1, max_size=60),
)


def triangles(cells, faces):
    """Wound triangles as a set, worked out in plain Python."""
    corners = [tuple(map(tuple, face)) for face in np.asarray(cells)[np.asarray(faces)].tolist()]
    return {min(face[k:] + face[:k] for k in range(3)) for face in corners if len(set(face)) == 3}


@settings(max_examples=300)
@given(soups, st.sampled_from(["edge", "plain"]))
def test_any_soup_comes_back_with_its_winding(soup, kind):
    tokenizer = Tokenizer(TokenizerConfig(8, kind))
    mesh = tidy(*map(np.array, soup))
    tokens = tokenizer.encode(mesh)
    decoded = tokenizer.decode(tokens)
    assert triangles(*decoded) == triangles(*soup) and len(decoded.faces) == len(triangles(*soup))
    state, grammar = 0, tokenizer.grammar()
    for token in tokens if len(mesh.faces) else []:
        state = grammar[state, token]
        assert state >= 0


@given(soups)
def test_the_face_decoder_may_always_choose_the_truth(soup):
    mesh = tidy(*map(np.array, soup))
    if len(mesh.faces):
        shortlists, choices, cells = training_targets(mesh, empty_surface(8))
        rows, listed = np.arange(len(choices)), choices < 16
        assert shortlists.allowed[rows, choices].all()
        assert (shortlists.cells[rows[listed], choices[listed]] == cells[listed]).all()


@given(st.integers(0, 10**6), st.integers(1, 200), st.sampled_from(["edge", "plain"]))
def test_every_stream_that_the_grammar_allows_is_a_valid_mesh_even_cut_off(seed, length, kind):
    tokenizer, rng, state, tokens = Tokenizer(TokenizerConfig(8, kind)), np.random.default_rng(seed), 0, []
    for _ in range(length):
        tokens.append(rng.choice([token for token in np.nonzero(tokenizer.grammar()[state] >= 0)[0] if token != END]))
        state = tokenizer.grammar()[state, tokens[-1]]
    mesh = tokenizer.decode(np.array(tokens))
    assert len(triangles(*mesh)) == len(mesh.faces) and set(mesh.faces.ravel()) == set(range(len(mesh.vertices)))


def test_a_stream_worked_by_hand():
    a, b, c, d, e = (0, 0, 0), (7, 0, 0), (0, 7, 0), (7, 7, 0), (3, 3, 7)
    spelled = [[COORDINATE + q for q in cell] for cell in (a, b, c, d, e)]
    stream = [PIECE, *spelled[0], *spelled[1], *spelled[2], LEFT, *spelled[3], RIGHT, *spelled[4], END]
    mesh = Tokenizer(TokenizerConfig(8)).decode(np.array(stream))
    assert triangles(*mesh) == triangles([a, b, c, d, e], [[0, 1, 2], [2, 1, 3], [2, 3, 4]])


@pytest.mark.parametrize("every", [5, pytest.param(1, marks=pytest.mark.slow)])
def test_real_meshes_make_the_round_trip_compactly(real_meshes, every):
    totals = {bins: np.zeros(3) for bins in (128, 512)}
    for number, path in enumerate(find_files(real_meshes, {".obj"})[::every]):
        given = read_geometry(path)
        unit = Frame.around(given.points).to_unit(given.points)
        for bins, total in totals.items():
            tokenizer, mesh = Tokenizer(TokenizerConfig(bins)), snap(unit, given.faces, bins)
            tokens = tokenizer.encode(mesh)
            decoded = tokenizer.decode(tokens)
            assert all(np.array_equal(*pair) for pair in zip(decoded, mesh, strict=True)), path
            if number % 50 == 0:
                assert triangles(*decoded) == triangles(np.rint((unit + 1) * bins / 2), given.faces), path
            total += len(mesh.faces), len(tokens), len(walk(mesh))
    for faces, tokens, steps in totals.values():
        assert faces > 1e6 / every and tokens / faces <= 4.34 and steps / faces <= 1.25


def test_survey_coordinates_survive_the_frame():
    points = np.array([[4e6 + 0.001, 5e5, 100], [4e6 + 2.5, 5e5 + 1, 101.002]])
    frame = Frame.around(points)
    assert np.abs(frame.to_unit(points)).max() == pytest.approx(0.95)
    np.testing.assert_allclose(frame.to_own(frame.to_unit(points)), points, rtol=0, atol=1e-8)
