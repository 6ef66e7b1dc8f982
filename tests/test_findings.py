import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mla_toolkit.cli.shell import run_command
from mla_toolkit.errors import ToolkitError
from mla_toolkit.findings import Finding, Report, Severity
from mla_toolkit.findings.formats import write_report
from mla_toolkit.places import Place


class Terminal(io.StringIO):
    def isatty(self):
        return True


def written(report, format, stream=None):
    stream = stream or io.StringIO()
    write_report(report, format, stream)
    return stream.getvalue()


def report_of(text, severity=Severity.ERROR):
    return Report((Finding("a-rule", severity, text, text, Place(text, 3, 2, 2, text), text),))


@given(st.text(st.sampled_from("a :,%\n\r\x1b\x9b\u2028é[/]"), min_size=1))
def test_users_text_stays_text_in_every_format(text):
    report = report_of(text)
    assert json.loads(written(report, "json"))["findings"][0]["behavior"] == text
    annotation, _summary = written(report, "github").splitlines()
    properties = annotation.removeprefix("::error ").split("::")[0].split(",")
    assert [item.split("=")[0] for item in properties] == ["file", "line", "col", "title"]
    assert not set(written(report, "text")) & set("\x1b\x9b\r\u2028")


def test_markup_is_not_interpreted_on_a_terminal():
    assert "[/bold]" in written(report_of("[/bold]"), "text", Terminal())


def test_the_caret_allows_for_wide_characters():
    place = Place("f.yaml", 1, 5, 2, "車車: no")
    lines = written(Report((Finding("a", Severity.ERROR, "m", "h", place),)), "text").splitlines()
    assert lines[2] == "    |       ^^"


@pytest.mark.parametrize(
    ("severity", "codes"),
    [(Severity.ERROR, (1, 1)), (Severity.WARNING, (0, 1)), (Severity.INFO, (0, 0))],
)
def test_exit_codes(severity, codes):
    report = report_of("x", severity)
    assert (report.exit_code(), report.exit_code(strict=True)) == codes


def test_json_has_no_nan():
    assert json.loads(written(Report(details={"x": [float("nan")]}), "json"))["x"] == [None]


@pytest.mark.parametrize(
    ("error", "code", "said"),
    [
        (ToolkitError("It broke.", "Mend it."), 2, "fix: Mend it."),
        (ImportError("DLL load failed"), 2, "does not load: DLL load failed"),
        (KeyboardInterrupt(), 130, "interrupted"),
    ],
)
def test_commands_end_without_a_traceback(capsys, error, code, said):
    def command():
        raise error

    assert run_command("tool", command) == code
    assert said in capsys.readouterr().err
