"""Puts a real model through Lastword. Its answers are cut, and with --kill it is killed in one."""

import argparse
import sys
from contextlib import suppress

import httpx

import tests.conftest  # noqa: F401  (it clears keys and proxies from the environment)
from tests.real_model import llama_cpp, ollama_native, rescue


def described(url):
    with suppress(httpx.HTTPError, ValueError):
        return httpx.get(url).raise_for_status().json()
    return {}


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.real_model", description=__doc__)
    parser.add_argument("url", help="of llama-server or Ollama, such as http://127.0.0.1:8081")
    parser.add_argument("--model", default="real", help="its name in Ollama (default: real)")
    parser.add_argument("--kill", type=int, metavar="PID", help="llama-server, or `ollama serve`")
    parser.add_argument(
        "--open-model", metavar="NAME", help="one in Ollama whose template leaves a turn open"
    )
    args = parser.parse_args()
    url = args.url.rstrip("/").removesuffix("/v1")
    if args.kill is not None and args.kill < 2:
        parser.error("--kill needs the id of the server's process")
    if server := described(f"{url}/props"):
        if args.kill and server["total_slots"] < 2:
            parser.error("--kill needs a llama-server that was started with -np 2")
        print("llama.cpp", server["build_info"])
        failures = rescue.run_llama_cpp(url, args.model)
        failures += llama_cpp.run(url, args.model, args.kill)
    elif server := described(f"{url}/api/version"):
        print("Ollama", server["version"])
        failures = rescue.run_ollama(url, args.model, args.open_model)
        failures += ollama_native.run(url, args.model, args.kill)
    else:
        parser.error(f"no llama.cpp or Ollama server is ready at {url}")
    if not args.kill:
        print("not run: a server that dies in mid-answer (give --kill PID)")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
