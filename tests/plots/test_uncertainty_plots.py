import matplotlib.pyplot as plt
import numpy as np
import pandas
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats

from jaxdrop import plots

PROBS, LABELS = [[0.9, 0.1], [0.9, 0.1], [0.4, 0.6]], [0, 1, 1]
CORNERS = [[0, 0], [0, 1], [1, 0], [1, 1]]
IMAGES = np.arange(3 * 16).reshape(3, 16)


@pytest.fixture
def ax():
    return Figure().subplots()


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_reliability_draws_the_filled_bins_with_wilson_intervals(ax):
    assert plots.reliability(PROBS, LABELS, ax=ax) is ax
    assert_allclose(ax.lines[1].get_xydata(), [[0.6, 1], [0.9, 0.5]], 1e-6)
    expected = stats.binomtest(1, 2).proportion_ci(method="wilson")
    assert_allclose(ax.collections[0].get_segments()[1][:, 1], expected, atol=1e-4)
    plots.reliability(PROBS, [0, 0, 1], label="other", ax=ax)
    assert legend(ax) == ["calibrated", "model (ECE 0.400)", "other (ECE 0.200)"]


def test_risk_coverage_draws_the_curve_and_its_references(ax):
    assert plots.risk_coverage([1, 2], [1, 0], ax=ax) is ax
    assert_allclose([line.get_ydata() for line in ax.lines], [[0.5, 0.5], [0, 0.5], [1, 0.5]])
    assert legend(ax)[-1] == "model (area 0.75)"


def test_novelty_draws_shares_on_common_bins(ax):
    assert plots.novelty([1, 2, 3, 4], [2.5, 5, 6, 7], bins=2, ax=ax) is ax
    assert_allclose([p.get_data().values for p in ax.patches], [[0.75, 0.25], [0.25, 0.75]])
    assert ax.get_legend().get_title().get_text() == "AUROC 0.875\nFPR at 95% recall 0.500"


def test_bands_sort_x_and_take_the_root_of_each_variance(ax):
    assert plots.bands([[1], [0]], [5, 3], 1, [[9], [4]], 0.95, data=([0], [2]), ax=ax) is ax
    assert_allclose(ax.lines[0].get_xydata(), [[0, 3], [1, 5]])
    total, noise = (band.get_paths()[0].get_extents().intervaly for band in ax.collections[:2])
    assert_allclose(total, [3 - 1.96 * 2, 5 + 1.96 * 3], atol=1e-3)
    assert_allclose(noise, [3 - 1.96, 5 + 1.96], atol=1e-3)


def test_uncertainty_map_spans_the_scores_and_draws_each_class(ax):
    data = CORNERS, [0, 1, 1, 1]
    assert plots.uncertainty_map(CORNERS, [2, 3, 3, 4], data=data, ax=ax) is ax
    field, *classes = ax.collections
    assert (field.zmin, field.zmax) == (2, 4)
    assert [len(points.get_offsets()) for points in classes] == [1, 3]


@pytest.mark.parametrize("shape", [(3, 16), (3, 4, 4), (3, 4, 4, 1)])
def test_least_certain_shows_the_highest_scores_first(ax, shape):
    arguments = IMAGES.reshape(shape), PROBS, [0.1, 0.5, 0.7], LABELS, 2
    assert plots.least_certain(*arguments, class_names=["cat", "dog"], ax=ax) is ax
    assert_allclose([image.get_array() for image in ax.images], IMAGES[[2, 1]].reshape(2, 4, 4))
    assert ax.texts[0].get_text() == "label dog\ndog: 60%\ncat: 40%\nscore 0.7"
    assert [text.get_color() for text in ax.texts] == ["black", "firebrick"]


def test_a_figure_is_made_when_no_axes_are_given():
    plt.switch_backend("agg")
    ax = plots.least_certain(IMAGES, PROBS, [1, 2, 3])
    ax.figure.canvas.draw()
    plt.close(ax.figure)
    assert len(ax.images) == 3


@pytest.mark.parametrize(
    ("plot", "arguments", "message"),
    [
        (plots.reliability, ([[2, -1]], [0]), "probs must be probabilities"),
        (plots.novelty, ([1], [2], 0), "bins must be"),
        (plots.bands, ([0, 1], [1, 2, 3], 1, 2), r"mean must have shape \(2,\)"),
        (plots.bands, ([0, 1], [1, 2], -1, 2), "noise must be positive"),
        (plots.uncertainty_map, (IMAGES, [1, 2, 3]), r"grid must have shape \(3, 2\)"),
        (plots.least_certain, (IMAGES[:, :15], PROBS, [1, 2, 3]), "images must be flat and square"),
        (plots.least_certain, (np.ones((3, 4, 4, 2)), PROBS, [1, 2, 3]), "1 or 3 channels"),
        (plots.least_certain, (IMAGES * np.nan, PROBS, [1, 2, 3]), "images must be finite"),
        (plots.pixel_uncertainty, (IMAGES, np.ones((3, 2, 8))), r"must have shape \(3, 4, 4\)"),
        (plots.token_uncertainty, ("a text", [1, 2]), "tokens must be a list of tokens"),
        (plots.token_uncertainty, (["a", "b"], [1, 2, 3]), "one score for each of 2 tokens"),
        (plots.token_uncertainty, ([["a"], ["b"]], [[1]]), "a row for each of 2 texts"),
        (plots.least_certain, (IMAGES[:2], PROBS, [1, 2]), r"probs must have shape \(2, 2\)"),
    ],
)
def test_bad_input_is_named_before_a_figure_is_opened(plot, arguments, message):
    before = plt.get_fignums()
    with pytest.raises(ValueError, match=message):
        plot(*arguments)
    assert plt.get_fignums() == before


def test_padding_is_left_out_of_the_figures():
    first, second, third, fourth = Figure().subplots(4)
    real, probs, labels = np.arange(4) < 3, [*PROBS, [np.nan, 9]], [*LABELS, -100]
    plots.reliability(probs, labels, where=real, ax=first)
    assert legend(first)[-1] == "model (ECE 0.400)"
    plots.risk_coverage([1, 2, 3, np.nan], [1, 0, 0.5, np.inf], where=real, ax=second)
    assert_allclose(second.lines[1].get_ydata(), [0, 0.25, 0.5])
    assert_allclose(second.lines[2].get_ydata(), [1, 0.5, 0.5])
    plots.novelty([1, 2, 3, np.nan], [2.5, 5], bins=2, where=(real, None), ax=third)
    assert_allclose([p.get_data().values for p in third.patches], [[2 / 3, 1 / 3], [0.5, 0.5]])
    images = [*IMAGES, np.full(16, np.nan)]
    plots.least_certain(images, probs, [-3, -2, -1, 9], labels, where=real, ax=fourth)
    assert_allclose([image.get_array().ravel() for image in fourth.images], IMAGES[::-1])


def test_bands_around_timestamps_keep_their_width(ax):
    plots.bands([0, 1], [1.7e9, 1.7e9], 1, 4, 0.95, ax=ax)
    assert ax.collections[0].get_paths()[0].get_extents().height == pytest.approx(7.84, abs=1e-3)


def test_hidden_values_are_never_drawn(ax):
    hidden = np.ma.masked_equal([0, 1, 1, 9], 9)
    plots.uncertainty_map(CORNERS, [2, 3, 3, 4], data=(CORNERS, hidden), ax=ax)
    assert legend(ax) == ["class 0", "class 1"]
    with pytest.raises(ValueError, match="masked array"):
        plots.learning_curves({"run": hidden}, label="loss", ax=ax)


def test_learning_curves_draw_the_mean_of_the_seeds_and_its_standard_error(ax):
    plots.learning_curves({"run": [[1, 2], [3, 6]]}, label="loss", ax=ax)
    assert_allclose(ax.lines[0].get_xydata(), [[1, 2], [2, 4]])
    assert_allclose(ax.collections[0].get_paths()[0].get_extents().intervaly, [1, 6])


def test_reliability_of_one_probability_a_row_can_show_the_positive_class(ax):
    plots.reliability([0.1, 0.1, 0.6], [False, True, True], positive_class=1, ax=ax)
    assert_allclose(ax.lines[1].get_xydata(), [[0.1, 0.5], [0.6, 1]])
    assert ax.get_xlabel() == "probability of class 1"


def test_regression_reliability_draws_observed_against_stated_coverage(ax):
    assert plots.regression_reliability([0] * 4, 1, [0.5, -1, 2, 3], 3, ax=ax) is ax
    assert_allclose(ax.lines[1].get_xydata(), [[0, 0], [0.5, 0.25], [1, 1]])
    assert legend(ax) == ["calibrated", "model (error 0.083)"]


COLOURS = np.random.default_rng(0).integers(10, 200, (3, 4, 5, 3), np.uint8)


@pytest.mark.parametrize(
    ("images", "expected"),
    [
        (COLOURS, COLOURS / 255),
        (COLOURS.transpose(0, 3, 1, 2) / 255, COLOURS / 255),
        (COLOURS / 50 - 2, (COLOURS - COLOURS.min()) / np.ptp(COLOURS)),
    ],
    ids=["bytes", "channels first", "standardised"],
)
def test_least_certain_shows_colours_and_binary_predictions(ax, images, expected):
    probs, labels = [0.7, 0.2, 0.5], [[0.0], [0.0], [1.0]]
    plots.least_certain(images, probs, [3, 2, 1], labels, class_names=["$1", "$2"], ax=ax)
    assert_allclose([image.get_array() for image in ax.images], expected, atol=1e-6)
    assert ax.texts[0].get_text() == "label $1\n$2: 70%\n$1: 30%\nscore 3"
    assert not ax.texts[0].get_parse_math()


def test_pixel_uncertainty_gives_each_map_a_column_and_a_scale_of_its_real_pixels(ax):
    scores = np.arange(60.0).reshape(3, 4, 5)
    real = (scores >= 20) & (scores < 59)
    maps = {"aleatoric": np.where(real, scores, np.nan), "epistemic": scores[..., None] / 100}
    assert plots.pixel_uncertainty(COLOURS, maps, where=real, ax=ax) is ax
    assert [text.get_text() for text in ax.texts] == ["input", "aleatoric", "epistemic"]
    assert_allclose([image.get_array() for image in ax.images[:2]], COLOURS[1:] / 255, 1e-6)
    assert_allclose(ax.images[3].get_array().filled(np.nan), maps["aleatoric"][2])
    assert [image.get_clim() for image in ax.images[2:]] == [(0, 58)] * 2 + [(0, 0.58)] * 2


def test_a_map_with_two_axes_belongs_to_one_image(ax):
    plots.pixel_uncertainty(np.eye(16), np.ones((16, 16)), ax=ax)
    assert [image.get_array().shape for image in ax.images] == [(16, 16)] * 2


def test_tokens_are_wrapped_shaded_and_kept_as_text(ax):
    texts = [[r"$\nothing$", "b", "[PAD]"], ["two\nlines"]]
    scores = np.array([[4, 1, np.nan], [np.nan, np.nan, 2]])
    plots.token_uncertainty(texts, scores, where=np.isfinite(scores), columns=12, ax=ax)
    ax.figure.draw_without_rendering()  # Mathtext would refuse the first token.
    assert [text.get_text() for text in ax.texts] == [r"$\nothing$", "b", r"two\nlines"]
    assert [text.get_position()[1] for text in ax.texts] == [0.5, 1.5, 3]
    shades = plt.get_cmap("Oranges")([1.0, 0.25, 0.5])
    assert_allclose([box.get_facecolor() for box in ax.patches], shades)


def test_long_captions_and_titles_do_not_overlap():
    images, names = np.ones((3, 12, 4)), ["golden retriever", "Staffordshire bull terrier"]
    sheet = plots.least_certain(images, [0.1, 0.5, 0.9], [1, 2, 3], class_names=names)
    for ax in sheet, plots.pixel_uncertainty(images, dict.fromkeys(names, images[:, None]), 1):
        ax.figure.draw_without_rendering()
        boxes = [text.get_window_extent() for text in ax.texts]
        assert boxes[0].x1 < boxes[1].x0 and boxes[1].x1 < boxes[2].x0


@pytest.mark.parametrize("kind", [tuple, pandas.Series])
def test_texts_of_different_lengths_come_in_any_sequence(kind):
    ax = plots.token_uncertainty(kind([["a", "b"], ["c"]]), kind([[1, 2], [3]]))
    assert [text.get_text() for text in ax.texts] == ["a", "b", "c"]
    with pytest.raises(ValueError, match=r"tokens\[1\] must be a list of tokens"):
        plots.token_uncertainty(kind([["a"], "bc"]), kind([[1], [2, 3]]))
