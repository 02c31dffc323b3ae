"""Writes each test's outcome in TAP, which tools/check counts. The path "-" is standard output."""


class TapReport:
    def __init__(self, path):
        self._path = path
        self._outcomes = {}

    def pytest_runtest_logreport(self, report):
        name = report.nodeid.rpartition("tests/python/")[2].replace("#", "")
        if report.failed:
            self._outcomes[name] = f"not ok - {name}"
        elif report.skipped:
            reason = getattr(report, "wasxfail", None)
            reason = report.longrepr[2].removeprefix("Skipped: ") if reason is None else reason
            self._outcomes[name] = f"ok - {name} # SKIP {reason}"
        elif getattr(report, "when", None) == "call":
            self._outcomes.setdefault(name, f"ok - {name}")

    pytest_collectreport = pytest_runtest_logreport

    def pytest_sessionfinish(self):
        lines = [f"1..{len(self._outcomes)}", *self._outcomes.values()]
        if str(self._path) == "-":
            print("", *lines, sep="\n")
        else:
            self._path.write_text("\n".join(lines) + "\n")
