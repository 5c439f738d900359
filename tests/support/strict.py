"""A scripted provider that refuses what the real vendors refuse (see `vendor_rules.py`).

    with StrictProvider(script) as provider:
        provider.serve("mistral", monkeypatch)  # sets that vendor's address and key
        ...
        assert provider.refusals == []

The first word of the path names the vendor. Without one, it is Anthropic for Messages and OpenAI
otherwise. Models that reason are given reasoning, signed as their vendor signs it.

To try Wakeful against it by hand, run `python -m tests.support.strict [PORT]`. It answers the job
of `scripts/demo`, and prints each request's outcome.
"""

import contextlib
import json
import sys
import threading
from dataclasses import replace
from hashlib import sha256

from tests.support import vendor_rules
from tests.support.provider import Provider, Refuse, Say, endpoint_of

VENDORS = ("openai", "anthropic", "gemini", "openrouter", "groq", "deepseek", "mistral", "xai")
_THOUGHT = "Let me think."


class StrictProvider(Provider):
    def __init__(self, script=(), port=0):
        super().__init__(script, port)
        self.refusals = []

    def variables(self, vendor):
        """The environment of a user who has a key for only this vendor."""
        address = f"{self.root}/{vendor}" + ("" if vendor == "anthropic" else "/v1")
        return {f"{vendor.upper()}_BASE_URL": address, f"{vendor.upper()}_API_KEY": "dummy-key"}

    def serve(self, vendor, monkeypatch):
        for name, value in self.variables(vendor).items():
            monkeypatch.setenv(name, value)

    def _answer(self, number, path, headers, body):
        endpoint, vendor = endpoint_of(path), path.split("/")[1]
        if vendor not in VENDORS:
            vendor = "anthropic" if endpoint == "messages" else "openai"
        if refusal := _refusal(vendor, endpoint, body):
            self.refusals.append(refusal.message)
            return refusal
        reply = super()._answer(number, path, headers, body)
        return _with_reasoning(vendor, endpoint, body, reply) if isinstance(reply, Say) else reply


def _refusal(vendor, endpoint, body):
    if vendor_rules.is_retired(vendor, body["model"]):
        return Refuse(404, f"The model `{body['model']}` does not exist.", "model_not_found")
    if vendor_rules.lacks_credit(vendor, body):
        return Refuse(402, "This request requires more credits, or fewer max_tokens.")
    try:
        vendor_rules.check(vendor, endpoint, body)
        _check_signatures(endpoint, body)
    except AssertionError as broken:
        return Refuse(400, str(broken))
    return None


def _check_signatures(endpoint, body):
    for item in body.get("input", ()):
        if item.get("type") == "reasoning":
            assert item["encrypted_content"] == body["model"], "It could not be decrypted."
    for at, message in enumerate(body["messages"] if endpoint == "messages" else ()):
        for block in message["content"]:
            if block["type"] == "thinking":
                assert block["signature"] == _signature(body, at), (
                    f"messages.{at}: Invalid `signature` in `thinking` block. "
                    "The block is bound to a different conversation."
                )


def _signature(body, at):
    """Claude's signature for the reply that is message number `at`."""
    signed = [body["model"]]
    if vendor_rules.abilities("anthropic", body["model"])["anthropic_binds_thinking_blocks"]:
        signed += [body.get("system"), body.get("tools"), body["messages"][:at]]
    unmarked = json.dumps(signed).replace(', "cache_control": {"type": "ephemeral"}', "")
    return sha256(unmarked.encode()).hexdigest()


def _with_reasoning(vendor, endpoint, body, say):
    able = vendor_rules.abilities(vendor, body["model"])
    thought = say.reasoning or _THOUGHT
    if endpoint == "messages":
        default = "adaptive" if able["thinking_enabled_by_default"] else "disabled"
        if body.get("thinking", {}).get("type", default) != "disabled":
            signature = _signature(body, len(body["messages"]))
            return replace(say, reasoning=thought, signature=signature)
    elif endpoint == "responses" and able.get("openai_supports_reasoning"):
        return replace(say, reasoning=thought, signature=body["model"] * ("include" in body))
    elif vendor == "gemini":
        return replace(say, signature="signed")
    elif vendor in ("deepseek", "groq", "xai"):
        return replace(say, reasoning=thought)
    return say


def last_result(body):
    """The text of the tool result that a request ends with, in any protocol, or None."""
    last = (body.get("input") or body["messages"])[-1]
    if last.get("role") == "tool":
        return last["content"]
    if isinstance(last.get("content"), list) and last["content"][-1]["type"] == "tool_result":
        return last["content"][-1]["content"][0]["text"]
    return last.get("output")


def read_the_status(body):
    """Do the job of `scripts/demo`: read the file, and report what it holds."""
    if (status := last_result(body)) is not None:
        return f"The file says: {status.strip()}"
    if not body.get("tools"):
        return "I have no tools to read it with."
    return Say(calls=[("read_file", {"path": "status.txt"})])


class _Printing(StrictProvider):
    def _answer(self, number, path, headers, body):
        reply = super()._answer(number, path, headers, body)
        outcome = f"{reply.status} {reply.message}" if isinstance(reply, Refuse) else "200"
        print(f"{path} {body['model']}: {outcome}", flush=True)
        return reply


def main(port="0"):
    with _Printing(read_the_status, int(port)) as provider, contextlib.suppress(KeyboardInterrupt):
        for vendor in VENDORS:
            print(*(f"{name}={value}" for name, value in provider.variables(vendor).items()))
        sys.stdout.flush()
        threading.Event().wait()


if __name__ == "__main__":
    main(*sys.argv[1:])
