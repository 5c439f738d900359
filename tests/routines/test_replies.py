import pytest

from wakeful.routines.replies import (
    Verdict,
    checklist_is_empty,
    fingerprint,
    read_all_clear,
    read_silence,
    read_verdict,
    says_complete,
    without_markers,
)


@pytest.mark.parametrize(
    "text",
    [
        "LOOP_COMPLETE",
        "It is live.\r\n\r\n**loop_complete**.\r\n",
        "```\n3 passed\n```\n`LOOP_COMPLETE`",
        "LOOP\\_COMPLETE!\nThat was all.",
    ],
)
def test_the_marker_on_its_own_line_completes(text):
    assert says_complete(text)
    assert "complete" not in without_markers(text).lower()


@pytest.mark.parametrize(
    "text",
    [
        "I will say LOOP_COMPLETE when it is live.",
        "Not yet LOOP_COMPLETE",
        "```\nLOOP_COMPLETE\n```",
        "````\n```\nLOOP_COMPLETE\n```\n````",
        "~~~text\nLOOP_COMPLETE",
        "> LOOP_COMPLETE",
        "LOOP_COMPLETED",
    ],
)
def test_a_marker_that_is_only_mentioned_does_not_complete(text):
    assert not says_complete(text)
    assert without_markers(text) == text


@pytest.mark.parametrize(
    ("text", "reading", "shown"),
    [
        ("**HEARTBEAT_OK**", "quiet", ""),
        (" HEARTBEAT_OK.\n", "quiet", ""),
        ("HEARTBEAT_OK\nLOOP_COMPLETE", "quiet", ""),
        ("Disk is 98% full. HEARTBEAT_OK", "unclear", "Disk is 98% full."),
        ("Nothing new.\n\n_HEARTBEAT_OK_", "unclear", "Nothing new."),
        ("**HEARTBEAT_OK** - all fine", "unclear", "all fine"),
        ("HEARTBEAT_OK -5 degrees", "unclear", "-5 degrees"),
        ("HEARTBEAT_OK " + "x" * 300, "unclear", "x" * 300),
        ("HEARTBEAT_OK " + "x" * 301, "report", "x" * 301),
        ("No HEARTBEAT_OK came from db2.", "report", "No HEARTBEAT_OK came from db2."),
        ("HEARTBEAT_OK_FLAG is unset", "report", "HEARTBEAT_OK_FLAG is unset"),
        ("Unset: DB_HEARTBEAT_OK", "report", "Unset: DB_HEARTBEAT_OK"),
    ],
)
def test_only_a_bare_marker_is_quiet_unasked(text, reading, shown):
    assert (read_silence(text), without_markers(text)) == (reading, shown)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Still  PENDING\n", "still pending"),
        ("Pending at 09:15.", "Pending at 9:20 PM."),
        ("2026-06-03T23:59:00Z pending", "2026-06-04T00:04:10.25+02:00 pending"),
        ("Wed 2026-06-03 23:59 UTC: ok", "Thu 2026-06-04 00:04 UTC: ok"),
        ("Began 3 minutes ago", "Began an hour ago"),
        ("Began 1h 5m ago", "Began 20s ago"),
        ("Tick 3 of 9: pending", "Tick #4 of 9: pending"),
    ],
)
def test_sameness_ignores_what_is_incidental(one, other):
    assert fingerprint(one) == fingerprint(other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("lag 2s", "lag 900s"),
        ("10.0.0.1:22 is down", "10.0.0.2:22 is down"),
        ("expires 2026-06-03", "expires 2026-09-03"),
        ("ticket 3 is open", "ticket 4 is open"),
        ("error at app.py:12:30", "error at app.py:14:30"),
    ],
)
def test_sameness_keeps_measurements(one, other):
    assert fingerprint(one) != fingerprint(other)


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        ('So {x}:\n```json\n{"verdict": "Done", "reason": "a } b"}\n```', Verdict("done", "a } b")),
        ('It said {"verdict": "done"}, but {"verdict": "blocked"}', Verdict("blocked")),
        ('{"verdict": "continue", "saw": {"verdict": "done"}}', Verdict("continue")),
        ('{"verdict": "wait", "seconds": "15m"}', Verdict("wait", seconds=900)),
        ('{"verdict": "wait", "seconds": 1e999}', Verdict("wait", seconds=7 * 86400)),
        ('{"verdict": "wait", "pid": 42}', Verdict("wait", pid=42)),
        ('{"verdict": "wait", "seconds": NaN, "pid": -1}', Verdict("continue")),
        ('{"verdict": "maybe"}', None),
        ('{"verdict": "done"', None),
        ("done", None),
    ],
)
def test_a_verdict_is_found_among_fences_and_prose(text, verdict):
    assert read_verdict(text) == verdict


def test_only_a_clear_all_clear_is_one():
    assert read_all_clear('Sure: {"verdict": "all_clear"}')
    for text in ('{"verdict": "alert"}', "not all_clear", '{"verdict": true}', ""):
        assert not read_all_clear(text)


def test_a_checklist_of_headings_and_comments_is_empty_until_it_has_a_task():
    template = (
        "# Checks\r\n<!-- Add tasks,\r\n- like this -->\r\nDaily\r\n=====\r\n- [ ]\r\n---\r\n"
    )
    assert checklist_is_empty(template)
    for task in ("- [ ] disk", "#123 is flaky", "<!-- a --> disk <!-- b -->", "<!-- open\ndisk"):
        assert not checklist_is_empty(template + task)


@pytest.mark.parametrize("unit", ["`", "* ", "1", "1 h ", "<!--", '{"a":', "\ud800"])
def test_a_megabyte_of_anything_is_read(unit):
    text = unit * (2**20 // len(unit)) + "x"
    assert not says_complete(text)
    assert read_silence(text) == "report"
    assert read_verdict(text) is None
    assert not checklist_is_empty(text)
    assert len(fingerprint(text)) == 16


@pytest.mark.parametrize("marker", ["HEARTBEAT_OK", "NO_REPLY", "no_reply", "[SILENT]"])
@pytest.mark.parametrize(
    "around",
    [
        "{}",
        "**{}**.",
        "[{}]",
        "<{}>",
        "【{}】",
        "“{}”",
        "<b>{}</b>",
        "<final>\n{}\n</final>",
        "```text\n{}\n```",
    ],
)
def test_a_quiet_marker_alone_is_quiet_in_any_brackets_or_tags(marker, around):
    assert read_silence(around.format(marker)) == "quiet"


@pytest.mark.parametrize(
    "text",
    [
        "No reply.",
        "Silent",
        "[SILENT] but the disk is full",
        "NO_REPLY\nThe disk is full.",
        "Mail from no_reply",
        '<alert text="disk full">NO_REPLY</alert>',
        "<b>The disk is full</b> <b>NO_REPLY</b>",
        "❌ NO_REPLY",
    ],
)
def test_words_that_only_resemble_a_quiet_marker_are_a_report(text):
    assert read_silence(text) == "report"


@pytest.mark.parametrize("line", ["[LOOP_COMPLETE]", "<promise>LOOP_COMPLETE</promise>"])
def test_loop_complete_counts_in_brackets_or_tags(line):
    assert says_complete(f"Live.\n{line}")
    assert without_markers(f"Live.\n{line}") == "Live."


FRONT = '---\ntitle: "Checklist"\nread_when:\n  - Setting up\n---\n'


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
@pytest.mark.parametrize(
    ("text", "is_empty"),
    [
        ("```markdown\n# Leave this empty to skip.\n\n# Add tasks below.\n```\n", True),
        (f"{FRONT}\n# Checklist\n<!-- Add tasks. -->\n~~~\n# None yet\n~~~\n", True),
        (f"{FRONT}- check the mail\n", False),
        ("```\n- check the mail\n```\n", False),
        ("```check the mail```", False),
        ("---\n- check the mail\n---\n", False),
        ("---\ntasks:\n  - check the mail\n---\n", False),
        ("---\nurgent: check the mail\n", False),
    ],
)
def test_a_stock_checklist_is_empty_and_one_with_a_task_anywhere_is_not(saved, text, is_empty):
    assert checklist_is_empty(saved(text)) is is_empty
