"""A pytest plugin that leaves out the tests which this user or provider cannot run, and notes each in a file.

`python -m left_out FILE` sums that file up, as the last words of `make test`.
"""

import json
import os
import sys
from collections import Counter, defaultdict
from pathlib import Path

import pytest

import needs
from dispatch_sandbox import Sandbox, SandboxError
from dispatch_sandbox.commands import Unsupported
from dispatch_sandbox.sandbox import choose_provider


def pytest_addoption(parser):
    parser.addoption("--left-out", type=Path, metavar="FILE", help="append each test that did not run to this file")


def pytest_collection_modifyitems(items):
    if on_cluster := [item for item in items if item.nodeid.startswith("e2e/")]:
        try:
            given = os.environ.get("DISPATCH_SANDBOX")
            provider = Sandbox(given).provider if given else choose_provider()
        except SandboxError as error:
            raise pytest.UsageError(str(error)) from None
        for item in on_cluster:
            if need := needs.unmet(item.nodeid, provider):
                item.add_marker(pytest.mark.skip(f"needs {need}"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if call.excinfo and call.excinfo.errisinstance(Unsupported):
        report.outcome, report.longrepr = "skipped", (str(item.path), 0, f"needs {call.excinfo.value.needs}")
    return report


def pytest_terminal_summary(terminalreporter, config):
    if (path := config.getoption("left_out")) and not hasattr(config, "workerinput"):
        with path.open("a") as file:
            for report in terminalreporter.stats.get("skipped", ()):
                print(json.dumps([report.nodeid, report.longrepr[2].removeprefix("Skipped: ")]), file=file)


def summary(path):
    tests = dict(map(json.loads, path.read_text().splitlines()))
    if not tests:
        return "No test was left out."
    modules = defaultdict(Counter)
    for test, reason in sorted(tests.items()):
        modules[reason][test.partition("::")[0]] += 1
    lines = ["Left out:"]
    for reason, counts in modules.items():
        lines += [f"  {reason}", *(f"  {count:5} in {module}" for module, count in counts.items())]
    lines.append(f"Tests left out: {len(tests)}. {path} names each.")
    lines += (f"  {counts.total():5}: {reason}" for reason, counts in modules.items())
    return "\n".join(lines)


if __name__ == "__main__":
    print(summary(Path(sys.argv[1])))
