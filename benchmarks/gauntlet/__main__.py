"""Plays generated plants against the library. Exits with 1 on any violation, false alarm, lost state or crash."""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path

from benchmarks.gauntlet.generator import draw
from benchmarks.gauntlet.record import Record
from benchmarks.gauntlet.report import summarise, tell
from benchmarks.gauntlet.workers import judge_all


def parse(words: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gauntlet", description=__doc__)
    parser.add_argument("--plants", type=int, default=100, metavar="N", help="how many (default 100)")
    parser.add_argument("--first", type=int, default=0, metavar="SEED", help="the first seed (default 0)")
    parser.add_argument("--seeds", type=int, nargs="+", help="play only these, and describe each")
    parser.add_argument(
        "--having", metavar="TEXT", help="of those, only plants with this in a feature's name"
    )
    parser.add_argument("--jobs", type=int, default=1, metavar="J", help="processes (default 1)")
    parser.add_argument(
        "--out", type=Path, metavar="FILE", help="add JSON lines here, skipping the seeds it has"
    )
    parser.add_argument("--against", type=Path, metavar="DIR", help="test the safe_rl_gym in this directory")
    parser.add_argument("--timeout", type=float, default=300, help="CPU seconds for a plant (default 300)")
    arguments = parser.parse_args(words)
    if min(arguments.plants, arguments.jobs, arguments.timeout) <= 0:
        parser.error("--plants, --jobs and --timeout must be positive")
    if min(arguments.seeds or [arguments.first]) < 0:
        parser.error("seeds must not be negative")
    if arguments.against and not (arguments.against / "safe_rl_gym" / "__init__.py").is_file():
        parser.error(f"{arguments.against} has no safe_rl_gym package")
    return arguments


def resume(path: Path, against: str | None) -> dict[int, Record]:
    """The records in a results file. A last line that an interruption cut short is removed from it."""
    with path.open("a+b") as file:
        file.seek(0)
        *lines, unfinished = file.read().split(b"\n")
        try:
            records = [Record(**json.loads(line)) for line in lines]
            if not b'{"seed":'.startswith(unfinished[:8]):
                raise ValueError("its last line is no record")
        except (ValueError, TypeError) as error:
            raise SystemExit(f"{path} is not a results file of this gauntlet: {error}") from None
        if any(record.against != against for record in records):
            raise SystemExit(f"{path} holds results for another copy of the library: choose another file")
        file.truncate(file.tell() - len(unfinished))
    return {record.seed: record for record in records}


def main(words: list[str] | None = None) -> int:
    arguments = parse(words)
    seeds = list(dict.fromkeys(arguments.seeds or range(arguments.first, arguments.first + arguments.plants)))
    if arguments.having:
        seeds = [seed for seed in seeds if any(arguments.having in name for name in draw(seed).features)]
        if not seeds:
            raise SystemExit(f"none of these plants has a feature with {arguments.having!r} in its name")
    against = str(arguments.against.resolve()) if arguments.against else None
    records = resume(arguments.out, against) if arguments.out else {}
    missing = [seed for seed in seeds if seed not in records]
    for record in judge_all(missing, arguments.jobs, against, arguments.timeout):
        records[record.seed] = record
        line = json.dumps(asdict(record))
        if arguments.out:
            with arguments.out.open("a", encoding="utf-8") as file:
                print(line, file=file)
        elif not arguments.seeds:
            print(line, flush=True)
    if arguments.seeds:
        for seed in seeds:
            print(draw(seed).describe(), tell(records[seed]), sep="\n", end="\n\n")
    print(summarise([records[seed] for seed in seeds]))
    return int(any(records[seed].failed for seed in seeds))


if __name__ == "__main__":
    sys.exit(main())
