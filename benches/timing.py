"""Runs programs in turns, and reports the median of each."""

import json
import os
import statistics
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

ROUNDS = int(os.environ.get("BENCH_ROUNDS", "3"))


@dataclass
class Timing:
    seconds: float
    cpu: float
    megabytes: float
    answer: Any


def measure(command: list[str], environment: dict[str, str] | None = None) -> Timing:
    """A program that prints its own times as JSON is believed; any other is timed from outside."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | (environment or {}))
    output = process.stdout.read() if process.stdout else ""
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status != 0:
        raise RuntimeError(f"failed: {command}")
    report = json.loads(output) if output.startswith('{"') else {}
    return Timing(
        seconds=report.get("seconds", seconds),
        cpu=report.get("cpu", usage.ru_utime + usage.ru_stime),
        megabytes=usage.ru_maxrss / 1024,
        answer=report.get("answer"),
    )


def in_turns(title: str, programs: dict[str, Callable[[], Timing]], expected: Any, rows: int = 0) -> dict[str, Timing]:
    """Prints a Markdown table. Every run that gives an answer must give the expected one. `rows` adds a rate."""
    runs: dict[str, list[Timing]] = {name: [] for name in programs}
    for _ in range(ROUNDS):
        for name, program in programs.items():
            timing = program()
            if timing.answer not in (None, expected):
                raise RuntimeError(f"{name} answered {timing.answer}, not {expected}")
            runs[name].append(timing)

    medians = {}
    columns = ["Wall, s", "Client CPU, s", "Peak memory, MB", *(["Rows/s"] if rows else [])]
    print(f"\n| {title} | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name, timings in runs.items():
        seconds, cpu, megabytes = (
            statistics.median(getattr(timing, field) for timing in timings) for field in ("seconds", "cpu", "megabytes")
        )
        medians[name] = Timing(seconds, cpu, megabytes, expected)
        rate = f" {rows / seconds:,.0f} |" if rows else ""
        print(f"| {name} | {seconds:.2f} | {cpu:.2f} | {megabytes:.0f} |{rate}", flush=True)
    return medians
