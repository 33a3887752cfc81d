"""`html()`, as text and in a browser."""

import html
import re

import numpy as np
import pytest
from browser import CHROMIUM, Browser

import kdsl


def größe(v):
    return v * 3  # </article><script>document.title = "run"</script><img src=x onerror="document.title = 'run'">


def halve(x, out):
    for i in kdsl.parallel(len(x)):
        assert x[i] < 9, "<b>&amp;</b>"
        v = größe(x[i])
        out[i] = v / 2


@pytest.fixture(scope="module")
def lowered():
    return kdsl.kernel(halve).lower(kdsl.spec(np.float32, 1), kdsl.spec(np.float32, 1))


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if CHROMIUM is None:
        pytest.skip("there is no Chromium on PATH")
    browser = Browser(tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


@pytest.fixture
def page(browser, lowered, tmp_path):
    lowered.html(path := tmp_path / "kernel.html")
    browser.open(path)
    yield browser
    assert browser.seen("Runtime.exceptionThrown") == browser.seen("Log.entryAdded") == []
    assert [event["request"]["url"] for event in browser.seen("Network.requestWillBeSent")] == [path.as_uri()]


def test_it_holds_the_kernel_and_its_helpers_but_no_other_source(lowered):
    text = html.unescape(re.sub(r"<[^>]*>", "", lowered.html()))
    assert "def größe(v):" in text and "out[i] = v / 2" in text and "import pytest" not in text
    assert lowered.html().count("<script") == 1 and "<img" not in lowered.html()


def test_a_rule_has_a_diff_too():
    thrice = kdsl.rule(lambda v: v * 3, lambda v: v + v + v)
    page = kdsl.kernel(größe, rewrites=[thrice]).lower(1.0).html()
    diff = re.search(r"<summary>thrice .*?</details>", page, re.DOTALL)[0]
    assert re.search(r"class=removed[^\n]*arith.mulf", diff) and diff.count("arith.addf") == 2


def test_source_text_stays_text(page):
    assert page.evaluate("document.title").startswith("halve, for the CPU")
    assert any('<script>document.title = "run"</script>' in line for line in page.texts("#source div"))
    assert any("AssertionError: <b>&amp;</b>" in fact for fact in page.texts("aside p"))


def test_the_levels_stand_side_by_side(page, lowered):
    boxes = page.evaluate("[...document.querySelectorAll('section')].map(it => it.getBoundingClientRect().toJSON())")
    assert [box["left"] for box in boxes[1:5]] == [box["right"] for box in boxes[:4]] and boxes[4]["right"] <= 1600
    for level in lowered.levels:
        printed = [line[2:].partition(" loc(")[0] for line in lowered.ir(level).splitlines()[1:-1]]
        assert page.texts(f"#{level} div") == printed
    assert page.texts("#traced .k")[0] == "func.func" and "def" in page.texts("#source .k")


def test_picking_a_line_marks_its_ops_in_each_level(page, lowered):
    for line in ("return v * 3", "v = größe"):  # a helper's ops belong to its call too
        page.click("[data-line]", line)
        for level in lowered.levels:
            marked = "".join(page.texts(f"#{level} .marked"))
            assert "arith.mulf" in marked and ".store" not in marked
    first = "document.querySelector('#split .marked').getBoundingClientRect()"
    assert 0 < page.evaluate(f"{first}.top") < 900
    page.click("#traced div", "kd.store")
    assert ["out[i] = v / 2" in line for line in page.texts("#source .marked")] == [True]
    page.send("Input.dispatchKeyEvent", type="keyDown", key="Escape")
    assert page.texts(".marked") == []


def test_each_pass_has_a_diff(page):
    assert page.texts("summary") == []
    page.click("[name=passes]")
    names = [summary.split()[0] for summary in page.texts("summary")]
    assert {"remove_checks", "schedule_for_cpu", "outline_launches"} <= set(names)
    page.click("summary", "remove_checks")
    assert page.texts(".removed") and all(re.search(r"kd\.(index|load|store)", row) for row in page.texts(".removed"))


def test_a_notebook_gets_the_page_in_a_frame(browser, lowered, tmp_path):
    (path := tmp_path / "notebook.html").write_text(f"<meta charset=utf-8>{lowered._repr_html_()}", encoding="utf-8")
    browser.open(path)
    assert browser.evaluate("document.querySelector('iframe').srcdoc") == lowered.html()
    assert browser.evaluate("document.body.children.length") == 1 and browser.seen("Log.entryAdded") == []
