"""The report as one HTML file. Its plots are inline SVG, so it needs no script and no network."""

from collections.abc import Iterator, Sequence
from importlib.resources import files

from dispatch_operator.cli.cells import counted, percent
from dispatch_operator.cli.report import text
from dispatch_operator.cli.report.figures import MIN_FAULTS, Row, table_rows

# A single loss stays visible beside a thousand.
_MIN_PERCENT = 0.6


def page(found: Row) -> str:
    import jinja2

    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    functions = {"bars": _bars, "longest": _longest, "counted": counted, "percent": percent, "table_rows": table_rows}
    html = template.render(functions, found=found, text=text, min_faults=MIN_FAULTS)
    # The file is then right in whatever encoding standard output has.
    return html.encode("ascii", "xmlcharrefreplace").decode() + "\n"


def _longest(rows: Sequence[Row], keys: Sequence[str]) -> float:
    return max((sum(row[key] for key in keys) for row in rows), default=0)


def _bars(row: Row, keys: Sequence[str], longest: float) -> Iterator[tuple[str, float, float]]:
    """The key, the start and the width of each part of a stacked bar, in percent of the longest bar."""
    widths = {key: max(100 * row[key] / (longest or 1), _MIN_PERCENT) for key in keys if row[key] > 0}
    start, scale = 0.0, 100 / max(100, sum(widths.values()))
    for key, width in widths.items():
        yield key, round(start, 2), round(width * scale, 2)
        start += width * scale
