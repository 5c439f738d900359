"""How many tokens a quiet tick sends, counted from the request that reaches the provider.

    python -m benchmarks.prompt_size TOKENIZER.json    # needs `pip install 'tokenizers>=1'`

Each routine is made on the command line, with every default tool, in an empty folder. The whole
JSON body is counted, which is more than a provider bills for.
"""

import json
import os
import sys
import tempfile

from tokenizers import Tokenizer

from tests.support.provider import Provider
from tests.support.shell import Child

ROUTINES = {
    "heartbeat": ("heartbeat", "1s"),
    "loop": ("loop", "5m", "Is anything wrong?"),
}


def body_of_a_tick(words: tuple[str, ...]) -> str:
    with tempfile.TemporaryDirectory() as folder, Provider(lambda _: "HEARTBEAT_OK") as provider:
        home = os.path.join(folder, "home")
        env = provider.env(HOME=folder, WAKEFUL_HOME=home, WAKEFUL_MIN_INTERVAL="1s")
        with Child(*words, env=env, cwd=folder):
            provider.wait_for(1)
        return json.dumps(provider.requests[0], separators=(",", ":"))


if __name__ == "__main__":
    tokenizer = Tokenizer.from_file(sys.argv[1]).compile()
    for name, words in ROUTINES.items():
        body = body_of_a_tick(words)
        print(f"{name}: {len(tokenizer.encode(body).ids):,} tokens, {len(body):,} characters")
