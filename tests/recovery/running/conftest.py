import pytest


@pytest.fixture(autouse=True)
def blank_charts(monkeypatch):
    """Laying charts out takes most of a report's time, and no test here looks at one."""
    monkeypatch.setattr(
        "matplotlib.figure.Figure.savefig", lambda _, out, **__: out.write(b"<svg></svg>")
    )
