"""The sandbox's pure rules, which need no sandbox."""

import pytest

from wakeful import Agent, UsageError, Workspace
from wakeful.core.sandbox import seatbelt, variables
from wakeful.core.sandbox.hosts import Host, allows
from wakeful.core.sandbox.layout import Layout
from wakeful.testing import ScriptedModel


@pytest.mark.parametrize(
    ("written", "stored"),
    [
        (" PyPI.org. ", "pypi.org"),
        ("https://api.anthropic.com/", "api.anthropic.com"),
        ("*.github.com", "*.github.com"),
        ("localhost:5432", "localhost:5432"),
        ("[::1]:80", "[::1]:80"),
        ("bücher.example", "xn--bcher-kva.example"),
    ],
)
def test_a_host_is_read_as_people_type_it(written, stored):
    assert str(Host.parse(written)) == stored


@pytest.mark.parametrize("written", ["*", "a.org,b.org", "a.org/simple", "a:b@c.org", "a:0", "a b"])
def test_anything_but_one_host_is_refused(written):
    with pytest.raises(UsageError, match="Bad `net`: it must be one host"):
        Agent(ScriptedModel("Hi"), workspace=Workspace(".", sandbox=True, net=written))


def test_a_host_covers_only_its_own_name_and_ports():
    net = ["example.org", "*.example.com", "db.example:5432"]
    assert allows(net, "Example.org.", 443) and allows(net, "a.b.example.com", 80)
    assert allows(net, "db.example", 5432)
    others = [("example.org", 22), ("a.example.org", 443), ("example.com", 443)]
    others += [("badexample.com", 443), ("example.org.example", 443), ("db.example", 443)]
    assert not [each for each in others if allows(net, *each)]


def test_only_the_toolchain_and_what_the_user_names_enter_the_sandbox():
    env = {"PATH": "/bin", "AWS_SECRET_ACCESS_KEY": "a", "SSH_AUTH_SOCK": "b", "MINE": "c"}
    env |= {"PIP_INDEX_URL": "https://token@example.org", "ANTHROPIC_API_KEY": "d"}
    assert variables.passed_on(env) == {"PATH": "/bin"}
    given = variables.passed_on(env, command="MINE=${MINE} agent", keys=True)
    assert set(given) == {"PATH", "MINE", "ANTHROPIC_API_KEY"}


def test_the_macos_profile_denies_by_default_and_lets_the_narrower_rule_win():
    access = {"/w/a/tests": "read", '/say "hi"': "read", "/w/state": "hidden", "/w": "write"}
    text = seatbelt.profile(Layout(access), temporary="/t", ports=[3128])
    assert text.startswith("(version 1)\n(deny default)\n")
    assert text.splitlines()[-9:] == [
        r'(allow file-read* (subpath "/say \"hi\""))',
        r'(deny file-write* (subpath "/say \"hi\""))',
        '(allow file-read* file-write* (subpath "/t"))',
        '(allow file-read* file-write* (subpath "/w"))',
        '(allow file-read* (subpath "/w/a/tests"))',
        '(deny file-write* (subpath "/w/a/tests"))',
        '(deny file-read-data file-write* (subpath "/w/state"))',
        '(deny file-write-unlink (literal "/w/a"))',
        '(allow network-outbound (remote ip "localhost:3128"))',
    ]
    assert "network" not in seatbelt.profile(Layout(access), temporary="/t", ports=[])


def test_limits_that_would_not_hold_are_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "ada"))
    with pytest.raises(UsageError, match="could write all of your home folder"):
        Agent(ScriptedModel("Hi"), workspace=Workspace(tmp_path, sandbox=True))
    with pytest.raises(UsageError, match="Add --sandbox"):
        Agent(ScriptedModel("Hi"), workspace=Workspace(tmp_path, net=["example.org"]))
