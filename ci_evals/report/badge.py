"""The badge for a README: the mean pass rate of the variants that the report shows."""

from collections.abc import Iterable

from ci_evals.analysis.statistics import mean

BADGE_FILE = "badge.svg"
_COLOURS = ((0.8, "#2e7d32"), (0.5, "#9a6700"), (0, "#c62828"))
_SVG = """<svg xmlns="http://www.w3.org/2000/svg" width="150" height="20" role="img">
<title>agent evals: {text}</title>
<rect width="150" height="20" rx="3" fill="{colour}"/>
<path d="M3 0h75v20H3a3 3 0 0 1-3-3V3a3 3 0 0 1 3-3" fill="#555"/>
<g fill="#fff" font-family="Verdana,DejaVu Sans,sans-serif" font-size="11" text-anchor="middle">
<text x="39" y="14">agent evals</text><text x="114" y="14">{text}</text>
</g>
</svg>
"""


def badge(rates: Iterable[float | None]) -> str:
    rate = mean(each for each in rates if each is not None)
    if rate is None:
        return _SVG.format(text="no results", colour="#777")
    colour = next(colour for least, colour in _COLOURS if rate >= least)
    return _SVG.format(text=f"{rate:.0%} pass", colour=colour)
