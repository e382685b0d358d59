"""The page as Chromium sees it. A second page frames it and measures, since it has no scripts."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

from evals.report import report
from tests.evals.synthetic_run import SyntheticRun

pytestmark = pytest.mark.slow

SCRIPT = "<script>document.title = 'ran'</script><img src=x onerror=\"document.title = 'ran'\">"
COMPLETION = "\n</pre>" + SCRIPT + "9" * 200
METHOD = '"><script>x</script>'
MEASURE = """<!doctype html><meta charset="utf-8"><output></output>
<iframe src="report.html" width="390"></iframe><iframe src="report.html" width="1280"></iframe>
<script>
onload = () => {
  const found = [...document.querySelectorAll("iframe")].map(({contentDocument: page}) => {
    const all = (selector, read) => [...page.querySelectorAll(selector)].map(read);
    all("details", fold => fold.open = true);
    return {
      title: page.title,
      name: all("h1", node => node.innerText),
      note: all("[role=note]", node => node.innerText),
      completions: all(".completion", node => node.innerText),
      active: all("script, [onerror], link, iframe, object", node => node.outerHTML),
      images: all("img", node => node.src.startsWith("data:") && node.naturalWidth > 0),
      targets: all("a", node => page.querySelector(node.getAttribute("href")) !== null),
      overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    };
  });
  document.querySelector("output").textContent = JSON.stringify(found);
};
</script>"""


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if browser is None:
        stop = pytest.fail if os.environ.get("CI", "").lower() == "true" else pytest.skip
        stop("needs chromium on PATH")
    folder = tmp_path_factory.mktemp("browser")
    study = SyntheticRun(SCRIPT, SCRIPT, 20, after={METHOD: (0.7, 0.7)}, completion=COMPLETION)
    report(study.write(folder))
    (folder / "measure.html").write_text(MEASURE)
    command = [
        browser,
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--allow-file-access-from-files",
        f"--user-data-dir={folder / 'profile'}",
        *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
        "--dump-dom",
        (folder / "measure.html").as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=300, check=True).stdout
    narrow, wide = json.loads(html.unescape(re.search("<output>(.*?)</output>", dom, re.S)[1]))
    return narrow, wide


def test_a_completion_containing_a_script_is_shown_as_text(pages):
    for page in pages:
        assert set(page["completions"]) == {COMPLETION}
        assert page["name"] == [SCRIPT]
        assert page["note"] == [f"Note. {SCRIPT}"]
        assert page["title"].startswith(SCRIPT)
        assert page["active"] == []


def test_the_page_is_self_contained_and_fits_wide_and_narrow(pages):
    for page in pages:
        assert set(page["images"]) == set(page["targets"]) == {True}
        assert page["overflow"] == 0
