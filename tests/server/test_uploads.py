import asyncio
import io
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import numpy as np
import pytest
from fastapi import UploadFile
from PIL import Image

from crossface.server import access, make_app
from crossface.server.access import PixelBudget
from tests.server.test_api import connect, encoded, post

FORM = {"Content-Type": "multipart/form-data; boundary=b"}
PART = b'--b\r\nContent-Disposition: form-data; name="image"; filename="a"\r\n\r\n'


def noise(side):
    pixels = np.random.default_rng(0).integers(256, size=(side, side), dtype="u1")
    return encoded(Image.fromarray(pixels), "BMP")


def test_a_large_upload_stays_off_the_disk(gallery, monkeypatch):
    made = []
    monkeypatch.setattr("tempfile.TemporaryFile", lambda **_: made.append(1) or io.BytesIO())
    assert post(connect(gallery), "preview", noise(2000)).status_code == 200
    assert not made


@pytest.mark.parametrize(("side", "together"), [(2000, True), (6000, False)])
def test_only_small_images_are_admitted_side_by_side(side, together):
    budget, meeting = PixelBudget(n_cores=4), threading.Barrier(2)
    image = encoded(Image.new("1", (side, side)), "PNG")

    def request(data):
        with budget.admit(UploadFile(io.BytesIO(data))), suppress(threading.BrokenBarrierError):
            meeting.wait(30 if together else 0.5)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(request, [image] * 2))
    assert meeting.broken != together


def test_held_uploads_are_capped_and_a_stalled_one_is_let_go(gallery, monkeypatch):
    monkeypatch.setattr(access, "MAX_HELD_BYTES", 5000)
    monkeypatch.setattr(access, "STALL_SECONDS", 1)

    async def statuses():
        sent = asyncio.Event()

        async def stall():
            yield PART + bytes(4000)
            sent.set()
            await asyncio.sleep(60)

        transport = httpx.ASGITransport(make_app(gallery))
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
            stalled = asyncio.create_task(
                client.post("/api/preview", content=stall(), headers=FORM)
            )
            await sent.wait()
            replies = [await post(client, "preview", noise(30)), await stalled]
            replies.append(await post(client, "preview", noise(30)))
        return [reply.status_code for reply in replies]

    assert asyncio.run(statuses()) == [503, 408, 200]


def test_a_stalled_upload_does_not_block_shutdown(gallery):
    command = [sys.executable, "-m", "crossface", "serve", gallery.path, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            port = int(server.stderr.readline().rpartition(":")[2].split()[0])
            with socket.create_connection(("127.0.0.1", port), timeout=30) as client:
                client.sendall(
                    b"POST /api/preview HTTP/1.1\r\nHost: localhost\r\nContent-Length: 999\r\n"
                    b"Content-Type: multipart/form-data; boundary=b\r\nExpect: 100-continue\r\n\r\n"
                )
                assert b"100 Continue" in client.recv(100)
                server.terminate()
                assert "Traceback" not in server.communicate(timeout=20)[1]
            assert server.returncode == 0
        finally:
            server.kill()
