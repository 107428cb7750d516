"""The results, as JSON and as text. Both files are whole after every change."""

import json

OURS = "tilewright"
LEGEND = """\
Times are medians in ms. Device: a CUDA graph between two events, from a cold L2 cache, and ± is its range
over the rounds. Wall: a whole call. The peer is the fastest on the device. Above 1x, Tilewright is faster."""


class Report:
    def __init__(self, folder, is_timed):
        self.folder, self.is_timed = folder, is_timed
        self.results = {"setup": {}, "tests": {}, "cases": {}}

    def note(self, section, name, fields):
        """A case keeps its first failure."""
        record = self.results[section].setdefault(name, {})
        record |= fields | ({"failure": record["failure"]} if "failure" in record else {})
        for file, text in (("results.json", json.dumps(self.results, indent=1)), ("report.txt", self.text())):
            (self.folder / "partial").write_text(text + "\n")
            (self.folder / "partial").replace(self.folder / file)

    @property
    def has_failures(self):
        cases, tests = self.results["cases"].values(), self.results["tests"].values()
        return any(outcome(each) != "ok" for each in cases) or any(each.get("failed") for each in tests)

    def text(self):
        setup = [f"{key}: {value}" for each in self.results["setup"].values() for key, value in each.items()]
        lines = ["; ".join(setup)]
        for name, summary in self.results["tests"].items():
            lines += tests_lines(name, summary)
        speeds = (
            f" {'device':>8} {'±':>4} {'TFLOP/s':>7} {'wall':>8}  {'peer':<13} {'device':>15} {'wall':>15}"
        )
        if not self.results["cases"]:
            return "\n".join(lines)
        lines.append(f"{'case':<40} {'difference':>10}" + speeds * self.is_timed)
        lines += [row(name, record) for name, record in self.results["cases"].items()]
        return "\n".join([*lines, LEGEND if self.is_timed else "A rehearsal at tiny sizes gives no speeds."])


def tests_lines(name, summary):
    if "not_run" in summary:
        return [f"{name}: not run, since {summary['not_run']}"]
    failed = summary["failed"]
    counts = [f"{n} {key.replace('_', ' ')}" for key, n in summary.items() if isinstance(n, int)]
    lines = [f"  FAILED {test}: {reason}" for test, reason in list(failed.items())[:10]]
    lines += [f"  left out {file}: {reason}" for file, reason in summary["unimportable"].items()]
    return [f"{name}: {len(failed)} failed, {', '.join(counts)}", *(line[:200] for line in lines)]


def row(name, record):
    cells = [f"{name:<40}", f"{record['difference']:>10.1e}" if "difference" in record else " " * 10]
    if times := record.get("times"):
        ours, peers = times[OURS], [name for name in times if name != OURS]
        rate = f"{record['flops'] / ours['device_ms'] / 1e9:.1f}" if record["flops"] else ""
        cells.append(f"{ours['device_ms']:>8.3f} {ours['spread']:>4.0%} {rate:>7} {ours['wall_ms']:>8.3f}")
        if best := min(peers, key=lambda peer: times[peer]["device_ms"], default=None):
            cells.append(f" {best:<13}")
            cells += [
                f"{times[best][key]:>8.3f} {times[best][key] / ours[key]:>5.2f}x"
                for key in ("device_ms", "wall_ms")
            ]
    return " ".join([*cells, outcome(record)])


def outcome(record):
    if "failure" in record:
        return f"FAILED: {record['failure']}"[:200]
    return "ok" if len(record.get("timed", ())) > 1 else "not timed beside a peer"
