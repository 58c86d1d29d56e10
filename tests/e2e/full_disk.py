"""The cases of test_full_disk.py. Each runs in a mount namespace of its own, on a small tmpfs."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import httpx

from lastword.chat.store import tables
from lastword.chat.store.sessions import Sessions
from lastword.database.connection import Database
from lastword.records.stream_log import tables as stream_tables
from lastword.records.stream_log.capture_log import CaptureLog
from lastword.records.stream_log.tallying import DAY
from lastword.settings import Settings
from lastword.settings.schema import BUILT_IN_UPSTREAMS
from tests.app.test_store import rows, store_old_photos
from tests.app.test_stream_log import Log, record
from tests.deploy.processes import running
from tests.e2e.conftest import ANSWER, CHAT, WORD, question, unique
from tests.e2e.hosted import COMPLETED, Client, ending, refusal
from tests.e2e.test_workers import answer, paused, totals, workers
from tests.support.ports import free_port
from tests.support.programs import require
from tests.support.service import PATIENCE, Service, eventually
from tests.support.upstream import Reply, Upstream

MIB = 1 << 20


def fill(disk, leaving=0):
    with (disk / "filler").open("wb", buffering=0) as filler:
        with suppress(OSError):
            while filler.write(bytes(MIB)):
                pass
        filler.truncate(filler.tell() - leaving)


def workers_count_on_while_tmpdir_is_full(disk, up):
    with Service("--workers", 2, upstream=up.url, env={"TMPDIR": str(disk)}) as service:
        eventually(lambda: len(workers(service)) == 2)
        first, second = workers(service)
        fill(disk)
        with paused(second):
            answer(service, "a")
        os.kill(first, signal.SIGKILL)
        eventually(
            lambda: "is replaced" in service.stderr
        )  # its parent would wait for a paused one
        with paused(second):  # so the replacement answers
            answer(service, "b")
        assert totals(service, "outcomes_total", "model") == {"a": 1, "b": 1}


def it_starts_with_all_its_files_on_a_full_disk(disk, up):
    port = free_port()
    flags = [f"--upstream={name}={up.url}" for name in BUILT_IN_UPSTREAMS]
    serve = [sys.executable, "-m", "lastword", "serve", "--workers=2", f"--port={port}", *flags]
    script = f'cd {disk} && TMPDIR={disk} exec "$@" >out 2>err'
    fill(disk)
    url = f"http://127.0.0.1:{port}"
    with running("/bin/sh", "-c", script, "sh", *serve, ready_url=f"{url}/healthz"):
        assert httpx.post(f"{url}/openai{CHAT}", json=question()).content == b"".join(ANSWER)
        lost = 'lastword_dropped_records_total{sink="log"} 1'
        eventually(lambda: lost in httpx.get(f"{url}/metrics").text)


def every_store_says_so_and_recovers(disk, up):
    flags = "--database", disk / "lastword.db", "--model", "local/m", "--mode", "observe"
    flags += "--upstream", f"local={up.url}"
    service = Service(*flags, upstream=up.url, config='capture = "failures"')
    (service.folder / "out").symlink_to(disk / "out")

    def relay():
        up.script(Reply([WORD]), Reply(ANSWER))
        reply = chat.post(f"/openai{CHAT}", json=question())
        assert reply.content == WORD
        return reply.headers["x-lastword-stream-id"]

    with service, Client(service) as chat:
        service.record(relay())
        fill(disk)
        for _ in range(10):  # the log's last page has room for some lines, and part of one
            relay()
        assert refusal(chat.ask(unique(), message="Hi.")) == (503, "database_unavailable")
        for sink in ("log", "streams", "captures"):
            eventually(lambda sink=sink: service.total("dropped_records_total", sink=sink))
            eventually(lambda sink=sink: f"the sink {sink} dropped" in service.stderr, 10)
        assert "No space left on device" in service.stderr and "disk is full" in service.stderr

        (disk / "filler").unlink()
        id = relay()
        assert service.record(id)["id"] == id
        eventually(lambda: chat.get(f"/api/streams/{id}/capture").is_success)
        eventually(lambda: chat.get(f"/api/streams/{id}").is_success)
        assert ending(chat.turn(unique(), message="Hi.")) == COMPLETED


def old_sessions_go(disk, _):
    async def sweep():
        with closing(Database(f"sqlite:///{disk}/lastword.db", "sessions")) as database:
            await store_old_photos(database, 4)
            await database.empty_log()
            fill(disk, leaving=2 * MIB)
            await Sessions(database, print).sweep(DAY)
            assert rows(database, tables.sessions) == rows(database, tables.files) == []
            assert (disk / "lastword.db-wal").stat().st_size == 0

    asyncio.run(sweep())


def old_records_go(disk, _):
    url = f"sqlite:///{disk}/lastword.db"
    with closing(Log(url)) as log:
        log.take(*(record(3 * DAY, name=unique()) for _ in range(3000)))
    fill(disk, leaving=2 * MIB)
    with closing(Log(url, stream_retention_days=2)) as log:
        eventually(lambda: not log.count(stream_tables.streams), PATIENCE / 3)


def old_captures_go(disk, _):
    url = f"sqlite:///{disk}/lastword.db"
    old = [{"stream": record(9 * DAY).id, "attempt": n, "body": bytes(MIB)} for n in range(8)]
    with closing(Log(url)) as log:
        log.database.transact(lambda c: c.execute(stream_tables.captures.insert(), old), True)
        asyncio.run(log.database.empty_log())
        fill(disk, leaving=2 * MIB)
        with closing(CaptureLog(log.database, Settings, print)):
            eventually(lambda: not log.count(stream_tables.captures), PATIENCE / 3)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Upstream() as provider:
        provider.script(Reply(ANSWER))
        subprocess.run([require("mount"), "-t", "tmpfs", "-o", "size=32m", "t", folder], check=True)
        try:
            globals()[json.load(sys.stdin)](Path(folder), provider)
        finally:
            subprocess.run([require("umount"), "--lazy", folder], check=True)
    print("null")
