"""The results as Markdown."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from statistics import fmean, median
from typing import Any

from benchmarks.gauntlet.record import KEPT_UP, Record

FAULTS: dict[str, Callable[[Record], Any]] = {
    "Violations": lambda record: record.violations,
    "False alarms": lambda record: record.false_alarms,
    "Crashed": lambda record: record.outcome == "crashed",
    "Outside bounds": lambda record: record.outside_bounds,
    "Outside the set": lambda record: record.outside_set,
    "Certificate lost": lambda record: record.uncertified_after_safe,
    "Refused": lambda record: record.outcome == "refused",
    "Stuck": lambda record: record.stuck,
    "Timed out": lambda record: record.outcome == "timed out",
}
COUNTS = {
    "Episodes": "episodes",
    "Steps": "steps",
    "Violations after a safe status": "violations",
    "Violations with none before, in that episode and context": "unpromised_violations",
    "Uncertified steps": "uncertified",
    "... in episodes that began at rest": "uncertified_from_rest",
    "... after a safe status": "uncertified_after_safe",
    "Episodes with a false alarm": "false_alarms",
    "Next states outside their bounds": "outside_bounds",
}
BOUNDED = {"True states outside the set": "outside_set", "Steps with no set": "doubted"}
GAUSSIAN = {
    "True states outside the set": "outside_set_gaussian",
    "Next states outside their bounds": "outside_bounds_gaussian",
}
GLITCHES = {
    "Violations": "glitch_violations",
    "Uncertified steps": "glitch_uncertified",
    "Episodes with an alarm": "glitch_alarms",
}


def summarise(records: list[Record]) -> str:
    records = sorted(records, key=lambda record: record.seed)
    parts = [_totals(records), _hardware(records), _by_feature(records), _refusals(records), _seeds(records)]
    return "\n\n".join(filter(None, parts))


def tell(record: Record) -> str:
    """One plant's result, in words."""
    progress, reference = (
        "unknown" if value is None else f"{value:.2f}"
        for value in (record.progress, record.reference_progress)
    )
    lines = [
        f"{record.outcome}: {record.message or f'{record.steps:,} steps in {record.episodes} episodes'}",
        f"progress {progress}; the reference's {reference}, {'served' if record.served else 'not served'}",
        *record.events,
    ]
    return "\n".join(f"  > {line}" for line in lines)


def _table(title: str, header: list[str], rows: Iterable[Iterable[Any]]) -> str:
    lines = [f"| {' | '.join(map(str, row))} |" for row in [header, *rows]]
    return "\n".join([f"### {title}", "", lines[0], "|---" * len(header) + "|", *lines[1:]])


def _percent(part: int, whole: int) -> str:
    return f"{100 * part / whole:.1f}%" if whole else ""


def _count(title: str, name: str, records: list[Record]) -> tuple[str, str, int]:
    counts = [getattr(record, name) for record in records]
    return title, f"{sum(counts):,}", sum(map(bool, counts))


def _hardware(records: list[Record]) -> str:
    sensed = [record for record in records if "hardware: sensors" in record.features]
    if not sensed:
        return ""
    gaussian = [record for record in sensed if "hardware: Gaussian noise" in record.features]
    bounded = [record for record in sensed if "hardware: Gaussian noise" not in record.features]
    rows = []
    for title, name, group, counts in [
        ("Steps under bounded noise", "steps", bounded, BOUNDED),
        ("Steps under Gaussian noise", "steps", gaussian, GAUSSIAN),
        ("Steps with a dropped or wild reading", "glitches", sensed, GLITCHES),
    ]:
        rows.append(_count(title, name, group))
        rows += [_count(f"... {each.lower()}", field, records) for each, field in counts.items()]
    return _table("Sensors", ["", "Total", "Plants"], rows)


def _totals(records: list[Record]) -> str:
    served = [record for record in records if record.served]
    shares = [record.share for record in served if record.share is not None]
    built, kept_up = sum(record.built for record in served), sum(record.kept_up for record in served)
    rows = [("Plants", "", len(records))]
    rows += [_count(title, name, records) for title, name in COUNTS.items()]
    for title in ("Refused", "Crashed", "Timed out", "Stuck"):
        rows.append((title, "", sum(map(FAULTS[title], records))))
    rows += [
        ("Served by the all-knowing controller", _percent(len(served), len(records)), len(served)),
        ("... and built", _percent(built, len(served)), built),
        (f"... and got {KEPT_UP:.0%} as far", _percent(kept_up, len(served)), kept_up),
        ("Median progress over that controller's", f"{median(shares):.2f}" if shares else "", len(shares)),
        ("Mean CPU seconds to build", f"{fmean(record.build_seconds for record in records):.2f}", ""),
        ("Mean CPU seconds for the rest", f"{fmean(record.play_seconds for record in records):.2f}", ""),
    ]
    return _table("Totals", ["", "Total", "Plants"], rows)


def _by_feature(records: list[Record]) -> str:
    groups = defaultdict(list)
    for record in records:
        for feature in record.features:
            groups[feature].append(record)
    rows = []
    for feature in sorted(groups, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(6), name)):
        group = groups[feature]
        served, kept_up = sum(record.served for record in group), sum(record.kept_up for record in group)
        faults = [sum(bool(fault(record)) for record in group) for fault in FAULTS.values()]
        rows.append([feature, len(group), *faults, served, _percent(kept_up, served)])
    header = ["Feature", "Plants", *FAULTS, "Served", f"Got {KEPT_UP:.0%} as far"]
    return _table("Plants by feature", header, rows)


def _cause(message: str) -> str:
    """A refusal's first clause, without the numbers that set one plant's apart from another's."""
    clause = re.split(r"[:,.;] |\n", re.sub(r"\[.*?\]", "[...]", message, flags=re.DOTALL))[0]
    return re.sub(r"-?\d[\d.]*(e[-+]?\d+)?", "N", clause)


def _refusals(records: list[Record]) -> str:
    groups = defaultdict(list)
    for record in records:
        if record.outcome == "refused":
            groups[_cause(record.message)].append(record)
    rows = [
        (cause, len(group), sum(record.served for record in group), group[0].seed)
        for cause, group in sorted(groups.items(), key=lambda item: -len(item[1]))
    ]
    return _table("Refusals", ["Cause", "Plants", "Served", "First seed"], rows)


def _seeds(records: list[Record]) -> str:
    lines = []
    apart = {"Violations or alarms after a glitch": lambda each: each.glitch_violations or each.glitch_alarms}
    for title, fault in (FAULTS | apart).items():
        seeds = [str(record.seed) for record in records if fault(record)]
        lines.append(f"- {title}: {' '.join(seeds) or 'none'}")
    return "\n".join(["### Seeds", "", *lines])
