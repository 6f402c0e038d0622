"""The page of an evaluation."""

import base64
import io
from html.parser import HTMLParser
from math import inf, nan

import numpy as np
import pytest
from evaluation.scripted import judged, judged_labels
from PIL import Image

from wingrad.errors import FileError
from wingrad.recipes.evaluating import History, charts, write_page

HISTORY = History({"loss": [1.0, 0.5, 0.4], "val_loss": [0.9, 0.6, 0.7], "f1": [1.0] * 3}, 2)


class Page(HTMLParser):
    def __init__(self, path, evaluation, history=None):
        super().__init__()
        write_page(path, evaluation, history)
        self.source, self.tags, self.text = path.read_text("utf-8"), [], ""
        self.feed(self.source)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    @property
    def pictures(self):
        sources = (fields["src"] for tag, fields in self.tags if tag == "img")
        return [Image.open(io.BytesIO(base64.b64decode(x.split(",")[1]))) for x in sources]


def test_names_and_texts_stay_text(tmp_path):
    names = ['"><script>a()</script>', "{{ 7 * 7 }}\u202e\0", "می\u200cروم"]
    texts = ["</blockquote><img src=x onerror=a()>", "\udcff &amp;", "x" * 10**6]
    evaluation = judged_labels([0, 1, 2], [1, 2, 0], names, inputs=texts)
    page = Page(tmp_path / "a.html", evaluation, HISTORY._replace(curves={names[0]: [1.0]}))
    assert not {"script", "img", "link", "a"} & {tag for tag, _ in page.tags}
    for shown in (names[0], r"{{ 7 * 7 }}\u202e\x00", names[2], texts[0], r"\udcff &amp;"):
        assert shown in page.text
    assert len(page.source) < 30_000


def test_mistakes_have_their_photos_but_not_their_paths(tmp_path):
    (folder := tmp_path / "cat").mkdir()
    paths = [str(folder / name) for name in ("red.jpg", "gone.jpg", "broken.jpg")]
    Image.new("RGB", (2000, 1000), "red").save(paths[0], comment="at home")
    outputs = [np.array([0, 2.0]), np.array([0, 1.0]), FileError(f"cannot read {paths[2]}")]
    page = Page(tmp_path / "a.html", judged([0] * 3, outputs, inputs=paths, takes="photos"))
    (picture,) = page.pictures
    assert picture.size == (320, 160) and picture.getpixel((9, 9))[0] > 250
    assert "comment" not in picture.info and tmp_path.name not in page.source
    assert all(f"cat/{name}.jpg" in page.text for name in ("red", "gone", "broken"))


def test_wrong_pixels_are_marked_but_not_void_ones(tmp_path):
    Image.new("RGB", (90, 30), "grey").save(path := str(tmp_path / "1.png"))
    true, predicted = np.array([[[0, 1, -1]], [[0, 0, 1]]]).repeat(30, 1).repeat(30, 2)
    kind = {"takes": "photos", "gives": "masks"}
    page = Page(tmp_path / "a.html", judged([true], [predicted], ["sky", "kite"], [path], **kind))
    *_, wrong = page.pictures
    assert [wrong.getpixel((x, 50))[0] > 200 for x in (50, 160, 270)] == [False, True, False]
    assert "kite has an IoU of 0.0%" in page.text and len(page.pictures) == 4


def test_many_classes_get_a_picture_and_the_most_confused_pairs(tmp_path):
    true = np.arange(200).repeat(3)
    evaluation = judged_labels(true, np.where(true == 150, 7, true), [f"k{x}" for x in range(200)])
    page = Page(tmp_path / "a.html", evaluation)
    opacity = np.asarray(page.pictures[0])[..., 3]
    np.testing.assert_array_equal(opacity > 0, evaluation.confusion > 0)
    assert "k150k73100.0%" in page.text


@pytest.mark.parametrize("values", [[0.0], [1.0, 1.0], [3e-9, nan, 1e30], [-2.0, inf, -2.0]])
@pytest.mark.parametrize("metric", ["loss", "accuracy"])
def test_any_curve_stays_within_its_axes(metric, values):
    (chart,) = charts.charts(History({metric: values}, len(values)))
    for x, y in chart.lines["training"]:
        assert charts.LEFT <= x <= charts.RIGHT and charts.TOP <= y <= charts.BOTTOM
    assert chart.kept == chart.lines["training"][-1][0]


def test_it_replaces_only_its_own_kind(tmp_path):
    evaluation, path = judged_labels([0, 1], [0, 1], ["a", "b"]), tmp_path / "a.html"
    write_page(path, evaluation)
    page = Page(path, evaluation, HISTORY)
    assert ("meta", {"name": "wingrad.format", "content": "1"}) in page.tags
    assert "weights of epoch 2" in page.text
    path.write_text(other := page.source.replace("wingrad eval: ", "wingrad check: "))
    with pytest.raises(FileError, match="will not replace"):
        write_page(path, evaluation)
    assert path.read_text() == other
