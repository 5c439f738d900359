import os
from datetime import timedelta

import pytest

from wakeful.core import settings as module
from wakeful.core.errors import UsageError
from wakeful.core.settings import (
    Settings,
    describe_settings,
    env_file_names,
    home_folder,
    load_env_file,
    load_settings,
    secret_names,
)


def test_a_fresh_install_has_defaults_and_nothing_is_created(tmp_path, monkeypatch):
    monkeypatch.delenv("WAKEFUL_HOME")
    monkeypatch.delenv("XDG_DATA_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    settings = load_settings()
    assert settings.home == home_folder()
    assert settings.home.is_relative_to(tmp_path)
    assert settings.db == str(settings.home / "wakeful.db")
    assert (settings.min_interval, settings.lease, settings.retention) == (30, 15, 90 * 86400)
    assert list(tmp_path.iterdir()) == []


def test_a_flag_beats_a_variable_which_beats_the_file(home, monkeypatch):
    (home / "wakeful.toml").write_text('model = "file"\njudge_model = "file"\ntoken = "file"')
    monkeypatch.setenv("WAKEFUL_MODEL", "variable")
    monkeypatch.setenv("WAKEFUL_JUDGE_MODEL", "variable")
    monkeypatch.setenv("WAKEFUL_TOKEN", "")
    settings = load_settings(model="flag", judge_model=None)
    assert (settings.model, settings.judge_model, settings.token) == ("flag", "variable", "file")


def test_files_in_the_working_directory_are_ignored(tmp_path, monkeypatch):
    (tmp_path / "wakeful.toml").write_text('model = "planted"')
    (tmp_path / ".env").write_text("WAKEFUL_MODEL=planted")
    monkeypatch.chdir(tmp_path)
    assert load_settings().model is None


@pytest.mark.parametrize(
    ("key", "text", "expected"),
    [
        ("lease", "15", 15),
        ("lease", "1.5", 1.5),
        ("lease", "2m", 120),
        ("min_interval", "0.1", 1),
        ("retention", "0", 0),
        ("concurrency", "8", 8),
        ("token", "12345", "12345"),
        ("token", "null", "null"),
        ("temporal_tls", "yes", True),
        ("temporal_tls", "False", False),
        ("temporal", "[::1]:7233", "[::1]:7233"),
        ("telegram_users", "1, 2 3", (1, 2, 3)),
        (
            "notify",
            "ntfy://h/a?tags=x,y,json://b ${C}",
            ("ntfy://h/a?tags=x,y", "json://b", "${C}"),
        ),
        ("prices", '{"m": {"input": 1, "output": 2.5}}', {"m": {"input": 1, "output": 2.5}}),
        ("db", "postgresql://db/wakeful", "postgresql://db/wakeful"),
    ],
)
def test_variables_are_read_as_people_write_them(monkeypatch, key, text, expected):
    monkeypatch.setenv(f"WAKEFUL_{key.upper()}", text)
    assert getattr(load_settings(), key) == expected


def test_flags_may_be_paths_and_timedeltas(tmp_path):
    settings = load_settings(home=tmp_path, db=tmp_path / "a.db", drain=timedelta(minutes=1))
    assert (settings.home, settings.db, settings.drain) == (tmp_path, str(tmp_path / "a.db"), 60)


def test_a_relative_store_in_the_file_is_the_same_from_any_directory(home, tmp_path, monkeypatch):
    (home / "wakeful.toml").write_text('db = "other.db"')
    monkeypatch.chdir(tmp_path)
    assert load_settings().db == str(home / "other.db")
    assert load_settings(db="here.db").db == str(tmp_path / "here.db")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_file_reads_the_same_however_it_was_saved(home, encoding):
    text = 'lease = "1m"\r\n[destinations]\r\n"blå" = "ntfy://ops"\r\n'
    (home / "wakeful.toml").write_bytes(text.encode(encoding))
    settings = load_settings()
    assert (settings.lease, settings.destinations) == (60, {"blå": "ntfy://ops"})


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('modle = "x"', "unknown key 'modle'. Did you mean 'model'?"),
        ("model = ", "not valid TOML"),
        ("a = " + "[" * 5000, "nested too deeply"),
        ('home = "/x"', "WAKEFUL_HOME"),
        ('lease = "soon"', "lease: 'soon' is not a valid duration"),
        ("lease = true", "lease: True is not a valid duration"),
        ("lease = [1]", "lease: Write a duration"),
        ("lease = 0", "lease: It must be longer than 0"),
        ("retention = 90", "Write 90d"),
        ("concurrency = 0", "concurrency: Expected `int` >= 1"),
        ('temporal = "localhost"', "HOST:PORT"),
        ('db = ""', "db: Give a path"),
        ("prices.m = {input = 1}", "missing required field `output`"),
        ("prices.m = {input = nan, output = 1}", "prices: 'm': Expected `float`"),
        ("prices.m = {input = 1, output = 1, cache_raed = 0}", "Did you mean 'cache_read'?"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_refused_by_name_key_and_cause(home, text, complaint):
    (home / "wakeful.toml").write_text(text)
    with pytest.raises(UsageError) as caught:
        load_settings()
    assert str(home / "wakeful.toml") in str(caught.value)
    assert complaint in str(caught.value)


@pytest.mark.parametrize("name", ["LEASE", "PRICES", "TELEGRAM_USERS", "TEMPORAL_TLS"])
def test_a_bad_variable_is_refused_by_name(monkeypatch, name):
    monkeypatch.setenv(f"WAKEFUL_{name}", "perhaps")
    with pytest.raises(UsageError, match=f"^WAKEFUL_{name}: "):
        load_settings()


def test_a_misspelt_variable_gets_a_warning_and_others_do_not(monkeypatch, caplog):
    monkeypatch.setenv("WAKEFUL_MODLE", "x")
    monkeypatch.setenv("WAKEFUL_TICK", "deploy:1")
    load_settings()
    assert caplog.messages == ["WAKEFUL_MODLE is not a setting. Did you mean 'WAKEFUL_MODEL'?"]


def test_printed_settings_show_no_secret():
    settings = load_settings(token="s3cret", db="postgresql://u:s3cret@h/d", notify="x://s3cret")
    assert "s3cret" not in repr(settings)


def test_every_setting_is_described():
    assert tuple(describe_settings()) == Settings.__struct_fields__
    assert all(describe_settings().values())


@pytest.fixture
def env_file(home, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr(module, "_loaded_names", set())
    (home / "env").touch(0o600)
    return home / "env"


def test_the_env_file_fills_in_what_is_unset_and_expands_nothing(home, env_file):
    env_file.write_text("# keys\nexport KEY='a b'\nSET=file\nHOOK=ntfy://${KEY}\n")
    os.environ["SET"] = "shell"
    load_env_file(home)
    assert [os.environ[name] for name in ("KEY", "SET", "HOOK")] == [
        "a b",
        "shell",
        "ntfy://${KEY}",
    ]
    assert env_file_names(home) == {"KEY", "SET", "HOOK"}
    assert secret_names() == {"KEY", "HOOK"}


def test_an_env_file_that_others_can_read_is_refused(home, env_file):
    env_file.write_text("KEY=1")
    env_file.chmod(0o644)
    with pytest.raises(UsageError, match=f"chmod 600 {env_file}"):
        load_env_file(home)
    assert "KEY" not in os.environ


@pytest.mark.parametrize("line", ["sk-s3cret", "KEY: s3cret", "KEY='s3cret"])
def test_a_bad_line_in_the_env_file_is_named_and_not_shown(home, env_file, line):
    env_file.write_text(f"FIRST=1\n\n{line}\n")
    with pytest.raises(UsageError, match="line 3") as caught:
        load_env_file(home)
    assert "s3cret" not in str(caught.value)
    assert "FIRST" not in os.environ


def test_a_missing_env_file_defines_nothing(home):
    load_env_file(home)
    assert env_file_names(home) == set()
