"""`--fallback`, from the command line to a provider on loopback."""

from tests.support.provider import Provider, Refuse, Say
from tests.support.shell import wakeful

CHAIN = ("--model", "openai-chat:first", "--fallback", "openai-chat:second")


def test_a_tick_is_answered_by_the_fallback_when_its_model_is_gone():
    with Provider([Refuse(404), Say("It is live.")]) as provider:
        ran = wakeful(
            "loop", "1m", "Look", "--times", "1", "--name", "x", *CHAIN, env=provider.env()
        )
    assert ran.code == 0
    assert [each["model"] for each in provider.requests] == ["first", "second"]
    assert "uses the fallback openai-chat:second" in ran.out + ran.err
    assert [each["model"] for each in wakeful("log", "x", "--json").json] == ["openai-chat:second"]


def test_a_routine_that_declines_the_fallback_setting_is_exported_without_it(tmp_path):
    env = {"OPENAI_API_KEY": "unused", "WAKEFUL_FALLBACK": "openai-chat:second, openai-chat:third"}
    for name, flags in (("with", ()), ("without", ("--fallback", "none"))):
        wakeful("cron", "@daily", "Look", "--name", name, "--detach", *flags, env=env)
    assert "openai-chat:second, openai-chat:third" in wakeful("show", "with", env=env).out
    (file := tmp_path / "routines.toml").write_text(wakeful("export", env=env).out)
    applied = wakeful("apply", str(file), env=env)
    assert (applied.out + applied.err).count("unchanged") == 2
