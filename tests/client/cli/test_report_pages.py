"""The report's pages, in a real browser."""

import shutil

import pytest
from kerncache.v1 import cache_pb2 as pb
from support.runs import Run, graph

pytestmark = pytest.mark.xdist_group("browser")

ODD = "</script><img src=//a.invalid onerror=alert(1)><!-- {{script}} &lt; \u2028é"


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium-headless-shell")):
        pytest.skip("needs chromium-headless-shell")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, timeout=300_000)


@pytest.fixture
def open_report(browser, daemon, tmp_path):
    """At the end, checks that each page has had no error and has asked for nothing but itself."""
    events, pages = [], []

    def open_page(*args, width=1200, scheme="light"):
        daemon.cli("report", *args, "-o", path := tmp_path / f"{len(pages)}.html")
        page = browser.new_page(
            viewport={"width": width, "height": 900}, color_scheme=scheme, offline=True
        )
        pages.append(page)
        page.set_default_timeout(120_000)
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: events.append(what))
        page.on("request", lambda it: it.url == path.as_uri() or events.append(it.url))
        page.goto(path.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.locator("main img, main script").count() == 0
        return page

    yield open_page
    for page in pages:
        page.close()
    assert events == []


@pytest.fixture
def two_runs(daemon):
    """A cold one of 10 s, and after an upgrade one of 90 s in which a second rank waits."""
    login = daemon.channel(), daemon.token()
    first = Run(*login, "first", ODD)
    first.report(first.use(*graph(), 0, 10))
    run, (key, fields) = Run(*login, "second", ODD), graph(torch="2.12.1 def")
    run.report(run.use(key, fields, 0, 90, subject=ODD, location=ODD), pid=1)
    saving = {"key": key, "saved": {"seconds": 3}}
    run.report(
        run.span(pb.WAITING, 0, 90, key=key), run.use(key, fields, 90, 2), pid=2, outcomes=[saving]
    )


def section(page, title):
    return page.locator("section", has=page.get_by_role("heading", name=title))


def figures(page):
    return page.locator(".figure b").all_text_contents()


def point_at(page, across, lane):
    canvas = page.locator("canvas")
    canvas.hover(position={"x": across * canvas.bounding_box()["width"], "y": 24 + 26 * lane + 10})
    return page.locator("#tip").text_content()


@pytest.mark.parametrize(("width", "scheme"), [(1200, "light"), (360, "dark")])
def test_a_runs_page_has_its_figures(two_runs, open_report, width, scheme):
    page = open_report(width=width, scheme=scheme)
    assert page.locator("h1").text_content() == ODD
    assert figures(page)[1:] == ["1.5 min", "3.0 s", "50%"]
    causes = section(page, "Causes").text_content()
    for text in ("torch 2.11.0 → 2.12.1", "1.5 min", "1 graph, 1 process waiting", f"{ODD}, {ODD}"):
        assert text in causes
    legends = section(page, "Where the time went").locator(".legend").all_text_contents()
    assert [each.partition("other")[0] for each in legends] == [
        "compiling 1.5 minloading 2.0 s",
        "compiling 10.0 s",
    ]
    assert point_at(page, 0.5, lane=0).startswith(f"rank 1: compiling for 1.5 min\n{ODD}: fx_graph")
    assert point_at(page, 0.5, lane=1).startswith("rank 2: waiting for 1.5 min")


def test_the_timeline_has_a_lane_for_each_of_1000_processes_and_zooms(daemon, open_report):
    run = Run(daemon.channel(), daemon.token(), "id", "build")
    for pid in range(1, 1001):
        run.report(*(run.span(pb.COMPILING, pid + n, 0.5) for n in range(10)), pid=pid)
    page = open_report()
    assert "1,000 processes" in page.locator(".figures").text_content()
    painted = """canvas => {
        const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
        copy.drawImage(canvas, 0, 0);
        const {data} = copy.getImageData(0, 0, canvas.width, canvas.height);
        return data.filter((red, i) => i % 4 === 0 && red > data[i + 2] + 100).length;
    }"""
    canvas = page.locator("canvas")
    page.wait_for_function(painted, arg=canvas.element_handle())
    before = canvas.evaluate(painted)
    canvas.drag_to(canvas, source_position={"x": 100, "y": 99}, target_position={"x": 120, "y": 99})
    assert canvas.evaluate(painted) != before
    page.get_by_role("button", name="Show all").click()
    assert canvas.evaluate(painted) == before


@pytest.mark.parametrize(("width", "scheme"), [(1200, "dark"), (360, "light")])
def test_the_overview_has_its_figures(two_runs, open_report, width, scheme):
    page = open_report("--overview", width=width, scheme=scheme)
    assert figures(page)[:3] == ["33%", "3.0 s", "2"]
    assert ODD in section(page, "Space by label").text_content()
    assert section(page, "Space by torch").locator(".row").all_text_contents() == [
        "2.11.05 B",
        "2.12.15 B",
    ]
    assert section(page, "Costliest misses").locator(".number").all_text_contents() == [
        "1.5 min",
        "10.0 s",
    ]
    assert page.get_by_role("img", name=": 3.0 s").count() == 1


def test_both_pages_open_with_nothing_to_show(daemon, open_report):
    assert figures(open_report("--overview"))[:3] == ["-", "0 s", "0"]
    daemon.cli("run", "--", "true")
    assert "It compiled nothing" in open_report().locator("main").text_content()
