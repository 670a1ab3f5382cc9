"""The page in headless Chromium, opened from a file."""

import json
import re
import shutil
from dataclasses import replace
from itertools import combinations

import pytest
from click.testing import CliRunner

import synth
import topologies
from solvers.budget import Budget
from synth.cli import main
from synth.methods.baselines.pricing import baselines
from synth.model.cost import step_costs
from synth.model.problem import pose
from tests import dumps
from tests.browser import browsing
from tests.schedules import COLLECTIVES, loaded, random_file
from topologies.support.units import format_time

PIXELS = "document.querySelector('#network').toDataURL()"


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("no chromium on PATH")
    with browsing(program, tmp_path_factory.mktemp("profile")) as browser:
        yield browser


@pytest.fixture
def opened(chromium, tmp_path):
    """Opens a schedule's report. Afterwards the page must have raised nothing, and fetched nothing."""
    path = tmp_path / "report.html"

    def open_report(schedule, window=(1400, 900), **options):
        report = synth.write_report(schedule, path, **options)
        chromium.resize(*window)
        chromium.open(path)
        return report

    yield open_report
    assert not chromium.seen("Runtime.exceptionThrown")
    assert not chromium.seen("Log.entryAdded")
    assert {sent["request"]["url"] for sent in chromium.seen("Network.requestWillBeSent")} == {path.as_uri()}


def textbook(network, collective, name):
    network = topologies.load(network) if isinstance(network, str) else network
    return baselines(pose(network, collective), Budget(), names=[name])[0].build()


def rows(browser, table="#list"):
    cells = "(row) => [...row.cells].map((cell) => cell.textContent)"
    return browser.value(f"[...document.querySelectorAll('{table} tr')].map({cells})")


def text(browser, selector):
    return browser.value(f"document.querySelector('{selector}').textContent")


def point(browser, node):
    left, top = browser.value("(({left, top}) => [left, top])($('network').getBoundingClientRect())")
    x, y = browser.value(f"[page.drawing.x[{node}], page.drawing.y[{node}]]")
    return left + x, top + y


def test_the_cost_stands_beside_the_bound_and_the_baselines(chromium, opened):
    network = topologies.load("torus:3x3").without_link("r0", "r1")
    schedule = textbook(network, "allgather", "ring")
    report = opened(schedule)
    shown = {name: seconds for name, _, seconds in rows(chromium, "#bars")}
    assert shown["this schedule"] == shown["ring"] == format_time(synth.verify(schedule).cost)
    assert shown["lower bound"] == format_time(synth.bound(network, "allgather").value)
    assert set(shown) == {"this schedule", "lower bound", *report.baselines}
    assert text(chromium, "#bottleneck").startswith("the 3 links")
    chromium.value("document.querySelector('[value=price]').click()")
    assert len(rows(chromium)) == 3


def test_the_slider_shows_each_steps_links(chromium, opened):
    opened(textbook("ring:4", "broadcast", "ring"))
    pictures = set()
    for step in (1, 2, 3):
        chromium.set("#step", step)
        assert text(chromium, "#when").startswith(f"step {step} of 3")
        assert [size for _, size, _ in rows(chromium)] == ["100 MB"]
        pictures.add(chromium.value(PIXELS))
    assert len(pictures) == 3


@pytest.mark.parametrize(("seed", "collective"), list(enumerate(COLLECTIVES * 2)))
def test_loads_and_chunk_paths_agree_with_the_schedule(chromium, opened, seed, collective):
    schedule = loaded(random_file(seed, collective))
    opened(schedule)
    busiest = "largest(page.transfers.loads(i + 1).map((bytes, link) => bytes / data.capacity[link]))"
    assert chromium.value(f"data.terms.map((_, i) => {busiest})") == pytest.approx(step_costs(schedule)[:, 1])

    problem, last = schedule.problem, schedule.slices - 1
    chromium.set("#slice", last)
    chunk = (problem.n - 1 if problem.pattern.unicast else 0) * schedule.slices + last
    members = {problem.network.ids[node] for node in problem.groups[0]}
    ways = chromium.value("[...$('list').rows].map((row) => row.title)")
    shown = [
        (step, set(re.split(", | → ", way)), op)
        for (step, _, op), way in zip(rows(chromium), ways, strict=True)
    ]
    assert shown == [
        (f"step {step + 1}", {node for route in routes for node in route}, op)
        for step in range(len(schedule))
        for routes, op, chunks in schedule.transfers(step)
        if routes[0][0] in members and any(start <= chunk < stop for start, stop in chunks)
    ]


def test_names_stay_text(chromium, opened):
    names = (
        "</script><script>hit=1</script>",
        "<img src=x onerror=hit=1>",
        "<!-- $data ${x} &amp; \"'",
        "节点",
    )
    network = replace(topologies.load("ring:4"), ids=names, name="<b id=hit>", assumptions=names)
    network = network.with_slow_link(names[0], names[1], 0.5)
    opened(textbook(network, "allgather", "ring"))
    chromium.mouse("mouseMoved", *point(chromium, 1))
    assert text(chromium, "#tip") == names[1]
    assert chromium.value("[...$('from').options].map((option) => option.textContent)") == list(names)
    assert {name for link, _, _ in rows(chromium) for name in link.split(" → ")} == set(names)
    assert names[0] in text(chromium, "#bottleneck")
    assert chromium.value("[typeof hit, document.images.length]") == ["undefined", 0]


def test_at_512_ranks_a_click_follows_a_block_and_the_wheel_zooms(chromium, opened, tmp_path):
    opened(textbook("torus:8x8x8", "allgather", "ring"))
    assert (tmp_path / "report.html").stat().st_size < 2e6
    assert chromium.value("document.querySelectorAll('*').length") < 3000
    for kind in ("mousePressed", "mouseReleased"):
        chromium.mouse(kind, *point(chromium, 100), button="left", clickCount=1)
    assert text(chromium, "#heading") == "Chunk 100: 511 transfers in steps 1–511; root r100"
    chromium.mouse("mouseWheel", *point(chromium, 100), deltaX=0, deltaY=-600)
    chromium.settle()
    assert "r100" in chromium.value("page.drawing.names.written.map((name) => name.text)")


def test_chunks_past_the_limit_are_said_to_be_left_out(chromium, opened, monkeypatch):
    monkeypatch.setattr("synth.formats.report.data.MAX_RANGES", 6)
    opened(textbook("ring:4", "allgather", "ring"))
    chromium.set("#from", "r1")
    assert len(rows(chromium)) == 3
    chromium.set("#from", "r3")
    assert "the first 2 chunks only" in text(chromium, "#heading")


def test_a_single_rank_has_a_page_too(chromium, opened):
    assert opened(textbook("ring:1", "allreduce", "ring")).cost == 0
    assert text(chromium, "#when") == "all steps: 0 ns"


def test_the_command(tmp_path):
    file, page = str(tmp_path / "schedule.json"), tmp_path / "page.html"
    textbook("ring:4", "allreduce", "ring").save(file)
    outcome = CliRunner().invoke(main, ["report", file, "-o", str(page), "--json"])
    answer = json.loads(outcome.stdout)
    assert answer["bound"] < answer["cost"] == pytest.approx(answer["baselines"]["ring"])
    assert page.read_text(encoding="utf-8").startswith("<!doctype html>")


def test_an_invalid_schedule_gets_no_page(tmp_path):
    file = random_file(0, "allgather")
    (tmp_path / "schedule.json").write_text(json.dumps(file | {"steps": file["steps"][:-1]}))
    page = tmp_path / "page.html"
    outcome = CliRunner().invoke(main, ["report", str(tmp_path / "schedule.json"), "-o", str(page)])
    assert (outcome.exit_code, page.exists()) == (1, False)


@pytest.mark.parametrize("limit", ["MAX_ITEMS", "MAX_LINKS"])
def test_a_schedule_past_a_limit_is_refused(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(f"synth.formats.report.data.{limit}", 1)
    with pytest.raises(synth.InputError, match="limit"):
        synth.write_report(textbook("ring:4", "allgather", "ring"), tmp_path / "page.html")


def test_the_page_tells_of_the_network_its_faults_and_the_method(chromium, opened, tmp_path):
    network = topologies.load("dgx-a100:2").without_link("r0", "rail0").with_slow_link("r9", "rail1", 0.25)
    synth.synthesize(network, "allgather", method="ring").schedule.save(tmp_path / "s.json")
    assert not opened(tmp_path / "s.json").cut_short and not text(chromium, "#unpriced")
    assert text(chromium, "header p").startswith("dgx-a100:2") and text(chromium, "#method") == "ring"
    assert all(one in text(chromium, "#assumptions") for one in network.assumptions)
    assert text(chromium, "#faults") == "".join(map(str, network.faults))
    assert {"failed", "slow: 25%"} <= set(
        chromium.value("page.drawing.names.written.map((name) => name.text)")
    )
    chromium.value("document.querySelector('#faults button').click()")
    assert text(chromium, "#chosen") == "r0 → rail0 · a cable between r0 and rail0 has failed"
    assert opened(tmp_path / "s.json", time_limit=1e-9).cut_short
    assert text(chromium, "#unpriced").startswith("Time ran out")


def test_keys_and_buttons_zoom_pan_fit_and_show_a_links_details(chromium, opened):
    opened(textbook("ring:4", "broadcast", "ring"))
    chromium.value("$('network').focus()")
    view = "[page.drawing.zoom, page.drawing.panX]"
    for act in (
        chromium.press,
        lambda key: chromium.value(f"""document.querySelector('[value="{key}"]').click()"""),
    ):
        for key, wanted in ("+", [1.5, 0]), ("ArrowLeft", [1.5, 60]), ("0", [1, 0]):
            act(key)
            assert chromium.value(view) == wanted
        act("n")
        assert text(chromium, "#chosen") == "r0 → r1 · 100 MB at 50 GB/s, 33.3% busy · latency 1 us"
        chromium.press("Escape")


@pytest.mark.parametrize("spec", ["torus:4x4x4", "dgx-h100:4", "fabric"])
def test_in_a_small_window_ranks_keep_their_names_and_none_overprints(chromium, opened, tmp_path, spec):
    host = dumps.saved(tmp_path, dumps.smi(dumps.nvswitch_box, 4, 4), "host")
    network = (
        dumps.loaded(tmp_path, dumps.SLURM_TREE, host=host) if spec == "fabric" else topologies.load(spec)
    )
    opened(textbook(network, "broadcast", "ring"), (900, 650))
    written = chromium.value("page.drawing.names.written")
    ranks = [network.ids[rank].rpartition("/")[2] for rank in network.ranks]
    assert sorted(name["text"] for name in written if name["text"] in ranks) == sorted(ranks)
    for a, b in combinations((name["box"] for name in written), 2):
        assert a[2] <= b[0] or b[2] <= a[0] or a[3] <= b[1] or b[3] <= a[1]


def test_following_a_chunk(chromium, opened):
    opened(textbook("dgx-h100", "allreduce", "in-network"), (1366, 650))
    for typed in 99, -1, 0.5:
        chromium.set("#slice", typed)
        assert chromium.value("[$('slice').value, page.chooser.chunk]") == ["0", 0]
    chromium.set("#step", 2)
    assert text(chromium, "#heading") == "Chunk 0: 2 transfers in steps 1–2; root r0; 1 in step 2"
    assert rows(chromium)[1] == ["step 2", "r0 → nvswitch0 → r1, r2 and 5 more", "copy"]
    box = chromium.value("document.querySelector('[aria-current]').getBoundingClientRect().toJSON()")
    assert box["height"] < 25 and box["bottom"] < 650
