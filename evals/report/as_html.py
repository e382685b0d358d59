"""One file with no scripts and no requests. Charts are SVG images, inside which nothing can run."""

import base64

import jinja2

from evals.report.document import Chart, Document
from evals.report.escapes import visible
from evals.report.figures import draw


def as_html(document: Document) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("evals.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["kind"] = lambda block: type(block).__name__
    environment.filters["image"] = _image
    return visible(environment.get_template("report.html").render(document=document))


def _image(chart: Chart) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(draw(chart, "svg")).decode()
