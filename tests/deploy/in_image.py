"""`.ci/check-image` runs this inside the image, and gives it the image's own description."""

import importlib
import json
import os
import signal
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

CONFIG = json.loads(sys.argv[1])["Docker"]["config"]
EXTRAS = [
    "botocore",
    "mcp",
    "lastword.records.traces.otel",
]  # the last imports the SDK and its exporter
URL = "http://127.0.0.1:8080"


def fetch(path, body=None, token=None):
    data = body and json.dumps(body).encode()
    headers = {"content-type": "application/json"} | ({"x-lastword-token": token} if token else {})
    asked = urllib.request.Request(URL + path, data, headers)
    with urllib.request.urlopen(asked, timeout=60) as reply:
        return reply.read().decode()


def is_healthy():
    return subprocess.run(CONFIG["Healthcheck"]["Test"][1:], capture_output=True).returncode == 0


def passes(what, check):
    deadline = time.monotonic() + 60
    while not check():
        assert time.monotonic() < deadline, f"it is not true that {what}"
        time.sleep(0.2)
    print(f"ok: {what}", flush=True)


def main():
    passes(
        "it runs as user 10001, in /data",
        lambda: (os.getuid(), str(Path.cwd())) == (10001, "/data"),
    )
    passes("it has its extras", lambda: all(map(importlib.import_module, EXTRAS)))
    passes("the health check fails with no server", lambda: not is_healthy())
    drill = "http://127.0.0.1:8090"
    upstreams = " ".join(f"{name}={drill}" for name in ("openai", "anthropic", "gemini"))
    env = os.environ | {"LASTWORD_UPSTREAM": upstreams, "LASTWORD_MODEL": "openai/m"}
    provider = subprocess.Popen([*CONFIG["Entrypoint"], "drill", "--port", "8090"])
    server = subprocess.Popen(CONFIG["Entrypoint"] + CONFIG["Cmd"], env=env, stdout=subprocess.PIPE)
    try:
        passes("the health check passes with one", is_healthy)
        token = subprocess.check_output([*CONFIG["Entrypoint"], "token"], text=True).strip()
        passes("it keeps a token in /data", Path("/data/lastword.token").exists)
        turn = {"message": "Hi", "stream": False}
        passes("an agent answers", lambda: json.loads(fetch("/api/chat", turn, token))["text"])
        asked = {"model": "m", "stream": True, "messages": [{"role": "user", "content": "Hi"}]}
        passes("it relays", lambda: "[DONE]" in fetch("/openai/v1/chat/completions", asked))
        passes("it keeps a stream log", lambda: '"completed"' in fetch("/api/streams", token=token))
        passes("its database is in /data", Path("/data/lastword.db").exists)
        passes("it has its pages", lambda: all("<title>" in fetch(path) for path in ("/", "/chat")))
        server.send_signal(signal.SIGHUP)
        passes("it reloads", lambda: 'reloads_total{result="done"} 1' in fetch("/metrics"))
        server.terminate()
        passes("it exits with 0 on SIGTERM", lambda: server.poll() == 0)
    finally:
        server.kill()
        provider.kill()


main()
