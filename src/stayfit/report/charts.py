"""Where each mark of a chart goes. The templates draw them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import cycle

from stayfit.report.blocks import Bars, Histogram, Plot, show

# The drawing area inside a 440 by 250 view, which keeps labels legible on a phone.
LEFT, RIGHT, TOP, BOTTOM = 56, 424, 10, 204
DAY, EPOCH = 86_400, datetime(1970, 1, 1)
COLOURS = 6  # as many as the style sheet defines
LABEL_LENGTH = 11  # characters of a slanted bin label that fit under the axis


@dataclass(frozen=True)
class Axis:
    """A linear scale from round values to positions."""

    low: float
    high: float
    step: float
    start: float
    end: float
    percent: bool
    dates: bool = False

    def at(self, value: float) -> float:
        share = (value - self.low) / (self.high - self.low)
        return round(self.start + share * (self.end - self.start), 1)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        count = round((self.high - self.low) / self.step)
        if self.dates:
            values = [self.low + i * self.step for i in range(count + 1)]
            form = "%Y-%m-%d" if self.step >= DAY else "%d %b %H:%M"
            return [(self.at(v), f"{EPOCH + timedelta(seconds=v):{form}}") for v in values]
        values = [round(self.low / self.step + i) * self.step for i in range(count + 1)]
        return [(self.at(v), f"{v * 100:g}%" if self.percent else _tick(v)) for v in values]


def axis(values: Iterable[float], start: float, end: float, *, percent: bool = False) -> Axis:
    """An axis of about four round steps that holds all the values."""
    finite = [float(value) for value in values if math.isfinite(value)] or [0.0]
    low, high = min(finite), max(finite)
    if high - low <= 1e-9 * abs(high):
        low, high = low - (abs(low) / 10 or 1), high + (abs(high) / 10 or 1)
    unit = 10 ** math.floor(math.log10((high - low) / 4))
    step = next(unit * m for m in (1, 2, 5, 10) if (high - low) / (unit * m) <= 5)
    ends = math.floor(low / step) * step, math.ceil(high / step) * step
    return Axis(*ends, step, start, end, percent)


def lay_out_bars(bars: Bars) -> dict[str, object]:
    """Each bar's offset and length, as percentages of the track."""
    series = [[float(v) if math.isfinite(v) else 0.0 for v in s] for s in bars.series.values()]
    low = min((v for values in series for v in values if v < 0), default=0.0)
    span = max((v for values in series for v in values if v > 0), default=0.0) - low or 1.0
    colours = _series_colours(len(series))
    rows = [
        [
            {
                "offset": round(100 * (min(value, 0) - low) / span, 2),
                "length": round(100 * abs(value) / span, 2),
                "text": show(value, percent=bars.percent),
                "colour": "c1" if value < 0 and len(series) == 1 else colour,
            }
            for value, colour in zip(values, colours, strict=True)
        ]
        for values in zip(*series, strict=True)
    ]
    legend = list(zip(bars.series, colours, strict=True))
    return {"rows": list(zip(bars.labels, rows, strict=True)), "legend": legend}


def lay_out_histogram(histogram: Histogram) -> dict[str, object]:
    """Wide bars for the first series, and narrower ones in front for the next."""
    y = axis([0, *(v for s in histogram.series.values() for v in s)], BOTTOM, TOP, percent=True)
    slot = (RIGHT - LEFT) / max(len(histogram.labels), 1)
    centres = [round(LEFT + slot * (i + 0.5), 1) for i in range(len(histogram.labels))]
    colours = _series_colours(len(histogram.series))
    bars = []
    for depth, (shares, colour) in enumerate(zip(histogram.series.values(), colours, strict=True)):
        width = round(min(slot, 70) * 0.9 / (depth + 1), 1)
        bars += [
            (round(x - width / 2, 1), y.at(share), width, round(BOTTOM - y.at(share), 1), colour)
            for x, share in zip(centres, shares, strict=True)
        ]
    short = [t if len(t) <= LABEL_LENGTH else t[: LABEL_LENGTH - 1] + "…" for t in histogram.labels]
    every = math.ceil(len(short) / 20) or 1
    labels = list(zip(centres, short, strict=True))[::-every]
    legend = list(zip(histogram.series, colours, strict=True))
    return {"y": y, "bars": bars, "labels": labels, "legend": legend}


def lay_out_plot(plot: Plot) -> dict[str, object]:
    """The axes, and each trace's points."""
    x = axis((v for t in plot.traces for v in t.x), LEFT, RIGHT, percent="x" in plot.percent)
    if plot.dates:
        first, last = (end(float(v) for t in plot.traces for v in t.x) for end in (min, max))
        unit = DAY if last - first >= 4 * DAY else 3_600
        first = first // unit * unit
        step = unit * (math.ceil((last - first) / 4 / unit) or 1)
        x = Axis(first, first + 4 * step, step, LEFT, RIGHT - 18, False, dates=True)
    y = axis((v for t in plot.traces for v in t.y), BOTTOM, TOP, percent="y" in plot.percent)
    traces = []
    colours = cycle(f"c{index}" for index in range(COLOURS))
    for trace in plot.traces:
        pairs = zip(trace.x, trace.y, strict=True)
        points = [(x.at(float(a)), y.at(float(b))) for a, b in pairs if math.isfinite(a + b)]
        colour = "old" if trace.muted else next(colours)
        traces.append({"name": trace.name, "style": trace.style, "colour": colour, "at": points})
    bands = [(x.at(max(a, x.low)), x.at(min(b, x.high))) for a, b in plot.bands]
    legend = [(trace["name"], trace["colour"]) for trace in traces if trace["name"] and trace["at"]]
    return {"x": x, "y": y, "traces": traces, "bands": bands, "legend": legend}


def _series_colours(count: int) -> list[str]:
    return ["old", "c0"] if count == 2 else [f"c{index % COLOURS}" for index in range(count)]


def _tick(value: float) -> str:
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.6g}"
