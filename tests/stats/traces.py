"""Reads a trace, and checks what every trace must satisfy."""

import json
from decimal import Decimal
from itertools import groupby, pairwise
from pathlib import Path


def load(path="trace.json"):
    return json.loads(Path(path).read_text(encoding="utf-8"), parse_float=Decimal)["traceEvents"]


def calls(events, name=None, pid=None):
    found = [e for e in events if e["ph"] == "X" and name in (None, e["name"])]
    return [e for e in found if pid in (None, e["pid"])]


def end(event):
    return event["ts"] + event["dur"]


def check_rows(events):
    """Viewers drop events that overlap within a thread."""
    named = {(e["pid"], e["tid"]) for e in events if e["name"] == "thread_name"}
    ordered = sorted(calls(events), key=lambda e: (e["pid"], e["tid"], e["ts"], e["dur"]))
    for row, members in groupby(ordered, key=lambda e: (e["pid"], e["tid"])):
        assert row in named
        assert all(end(a) <= b["ts"] for a, b in pairwise(members))


def skew(events):
    """No rank leaves an all-reduce before all have entered it, unless their clocks differ."""
    ordered = sorted(calls(events, "allreduce"), key=lambda e: e["args"]["number"])
    collectives = [list(group) for _, group in groupby(ordered, key=lambda e: e["args"]["number"])]
    return max(max(e["ts"] for e in group) - min(map(end, group)) for group in collectives)
