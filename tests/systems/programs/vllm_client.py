"""A client of vLLM's server. Its arguments, if it has any, are the command that starts that.

Each line of its input is a call to make, such as `complete(5, 4)`.
"""

import json
import subprocess
import sys
import time
import urllib.request

URL = "http://127.0.0.1:8000"


def is_up():
    try:
        return urllib.request.urlopen(f"{URL}/health").status == 200
    except OSError:
        return False


def request(token, count, **more):
    body = {"prompt": [token], "max_tokens": count, "return_token_ids": True, **more}
    headers = {"Content-Type": "application/json"}
    return urllib.request.Request(f"{URL}/v1/completions", json.dumps(body).encode(), headers)


def complete(token, count):
    answer = json.load(urllib.request.urlopen(request(token, count)))
    return answer["choices"][0]["token_ids"]


def stream(token, count):
    lines = list(urllib.request.urlopen(request(token, count, stream=True)))
    events = [json.loads(line[6:]) for line in lines if line.startswith(b"data: {")]
    return [each for event in events for each in event["choices"][0]["token_ids"]]


def keep_asking(token, seconds, pause):
    tokens, end = [], time.monotonic() + seconds
    while time.monotonic() < end:
        tokens += complete(token, 10)
        time.sleep(pause)
    return tokens


server = sys.argv[1:] and subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL)
while not is_up():
    assert not server or server.poll() is None
    time.sleep(0.5)
for call in sys.stdin:
    tokens = eval(call)
    print(f"got {len(tokens)} of {set(tokens)}", flush=True)
if server:
    server.terminate()
    server.wait()
