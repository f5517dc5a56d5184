"""Models by name, against a mock hub and a mock storage server on this machine."""

import hashlib
import json
import os
import shutil
import subprocess
import tempfile
import threading
import time
import unittest
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

MODEL = Path(__file__).resolve().parents[1] / "golden/cases/defaults/model"
WEIGHTS = "unet/diffusion_pytorch_model.safetensors"
COMMIT = "ab" * 20


def etag_of(name, content):
    if name.endswith(".safetensors"):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def answer(self, status, headers, body=b"", sent=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:sent])

    def send_file(self, name, headers):
        test = self.server.test
        content = test.files[name]
        fault = (
            test.faults.pop(0) if self.command == "GET" and name == WEIGHTS and test.faults else ""
        )
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if fault != "no range" else 0
        body = bytes(len(content) - start) if fault == "wrong" else content[start:]
        body += b"more" if fault == "long" else b""
        self.answer(206 if start else 200, headers, body, 1000 if fault == "cut" else None)

    def do_GET(self):
        test = self.server.test
        test.requests.append((self.server, self.command, self.path, self.headers))
        if self.server is test.storage:
            return self.send_file(self.path[1:], {"ETag": "the-storage's-own"})
        if test.refusals:
            return self.answer(*test.refusals.pop(0))
        if self.headers["Authorization"] == "Bearer expired":
            return self.answer(401, {"X-Error-Message": "User Access Token is expired"})
        if self.path.startswith("/old/name/"):
            return self.answer(307, {"Location": self.path.replace("/old/name/", "/some/net/")})
        if not self.path.startswith("/some/net/resolve/"):
            return self.answer(401, {"X-Error-Code": "RepoNotFound"})
        name = unquote(self.path.split("/", 5)[5])
        facts = {"X-Repo-Commit": test.commit}
        if name not in test.files:
            return self.answer(404, facts | {"X-Error-Code": "EntryNotFound"})
        etag = f'"{test.etag or etag_of(name, test.files[name])}"'
        if not name.endswith(".safetensors"):
            return self.send_file(name, facts | {"ETag": "W/" + etag})
        linked = {"X-Linked-Etag": etag, "X-Linked-Size": len(test.files[name])}
        return self.answer(302, facts | linked | {"Location": f"{test.url(test.storage)}/{name}"})

    do_HEAD = do_GET


class Hub(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.cache = self.folder / "home/hub/models--some--net"
        paths = [path for path in MODEL.rglob("*") if path.is_file()]
        self.files = {str(path.relative_to(MODEL)): path.read_bytes() for path in paths}
        self.files |= {"README.md": b"words", "unet/diffusion_pytorch_model.bin": b"a pickle"}
        self.commit, self.etag = COMMIT, None
        self.requests, self.faults, self.refusals = [], [], []
        self.hub, self.storage = self.serve(), self.serve()

    def serve(self):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.test = self
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self.addCleanup(server.server_close)
        self.addCleanup(server.shutdown)
        return server

    def url(self, server):
        return f"http://127.0.0.1:{server.server_port}"

    def start(self, arguments, **variables):
        own = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}
        own |= {
            "HOME": str(self.folder),
            "HF_HOME": "~/home",
            "HF_ENDPOINT": self.url(self.hub) + "/",
        }
        command = [os.environ["DDPM_PROGRAM"], *arguments.split()]
        return subprocess.Popen(
            command,
            cwd=self.folder,
            env=own | variables,
            text=True,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        )

    def run_program(self, arguments, status=0, **variables):
        process = self.start(arguments, **variables)
        said = process.communicate()[1]
        self.assertEqual(process.returncode, status, said)
        return said

    def draw(self, model="some/net", status=0, **variables):
        return self.run_program(
            f"sample --model {model} --steps 2 --count 1 --out x.npy", status, **variables
        )

    def downloads(self):
        return [
            path.rsplit("/", 1)[1]
            for server, method, path, _ in self.requests
            if method == "GET" and (server is self.storage or not path.endswith(".safetensors"))
        ]

    def ranges(self):
        return [
            headers["Range"] for server, _, _, headers in self.requests if server is self.storage
        ]

    def test_a_name_gives_the_folders_images_and_fetches_each_needed_file_once(self):
        self.draw(MODEL)
        expected = (self.folder / "x.npy").read_bytes()
        for _ in range(2):
            self.draw()
            self.assertEqual((self.folder / "x.npy").read_bytes(), expected)
        needed = ["model_index.json", "config.json", "scheduler_config.json", Path(WEIGHTS).name]
        self.assertEqual(self.downloads(), needed)
        self.assertEqual((self.cache / "refs/main").read_text(), COMMIT)
        blob = etag_of(WEIGHTS, self.files[WEIGHTS])
        self.assertEqual(
            os.readlink(self.cache / "snapshots" / COMMIT / WEIGHTS), f"../../../blobs/{blob}"
        )

    def test_a_name_works_wherever_a_model_is_read(self):
        self.run_program("bench sample --model some/net --plan")
        self.assertNotIn(Path(WEIGHTS).name, self.downloads())
        self.run_program("sample --model hf://some/net@refs/pr/1 --steps 1 --count 2 --out set.npz")
        self.assertTrue(any("/refs%2Fpr%2F1/" in path for _, _, path, _ in self.requests))
        self.run_program("eval --model some/net --data set.npz")
        self.run_program("train --model some/net --data set.npz --batch 2 --steps 1 --out run")
        self.requests.clear()
        self.run_program("train --model some/net --out run --resume --steps 2")
        self.assertEqual(self.requests, [])

    def test_a_cached_model_works_offline_and_when_the_hub_fails(self):
        self.assertIn("HF_HUB_OFFLINE", self.draw(status=1, HF_HUB_OFFLINE="yes"))
        self.draw()
        self.requests.clear()
        self.draw(HF_HUB_OFFLINE="1")
        self.assertEqual(self.requests, [])
        self.refusals = [(503, {})]
        self.assertIn("from the cache", self.draw())
        self.assertEqual(len(self.requests), 1)

    def test_a_mirror_that_lacks_a_cached_model_leaves_the_cache_to_serve(self):
        self.draw()
        self.refusals = [(404, {})] * 30
        self.assertIn("from the cache", self.draw())
        self.assertIn("no model of that name", self.draw("old/name", status=1))

    def test_a_cache_without_refs_serves_its_only_snapshot(self):
        self.draw()
        shutil.rmtree(self.cache / "refs")
        self.draw(HF_HUB_OFFLINE="1")
        self.draw(self.cache)
        self.draw("some/net@v2", status=1, HF_HUB_OFFLINE="1")
        (self.cache / "snapshots" / ("cd" * 20)).mkdir()
        self.assertIn(f"some/net@{COMMIT}", self.draw(status=1, HF_HUB_OFFLINE="1"))
        self.assertIn("no refs/", self.draw(self.cache, status=1))
        self.draw()
        self.assertEqual((self.cache / "refs/main").read_text(), COMMIT)

    def test_an_expired_token_stops_only_a_model_that_needs_one(self):
        self.draw(HF_TOKEN="expired")
        self.assertIn("refuses the token", self.draw("other/net", status=1, HF_TOKEN="expired"))

    def test_a_new_commit_replaces_the_old_only_once_it_is_whole(self):
        self.draw()
        self.commit = "cd" * 20
        self.files[WEIGHTS] = self.files[WEIGHTS][:-4] + bytes(4)
        self.faults = ["wrong"]
        self.draw(status=1)
        self.draw(HF_HUB_OFFLINE="1")
        self.draw()
        self.assertEqual((self.cache / "refs/main").read_text(), self.commit)
        self.assertEqual(self.downloads().count("config.json"), 1)

    def test_a_path_wins_and_a_mistyped_one_is_reported_as_a_path(self):
        (self.folder / "some").mkdir()
        self.assertIn("it does not exist", self.draw(status=1))
        (self.folder / "some/net").symlink_to(MODEL)
        self.draw()
        for typo in ("./other/net", "a/b/c", "/other/net", "net"):
            self.assertIn("it does not exist", self.draw(typo, status=1))
        self.assertEqual(self.requests, [])
        said = self.draw("other/net", status=1)
        self.assertIn("the folder other/net does not exist", said)
        self.assertIn("HF_TOKEN", said)

    def test_the_token_goes_only_to_the_hub_through_any_redirect(self):
        (self.folder / "home").mkdir()
        (self.folder / "home/token").write_text("secret\r\n")
        self.assertNotIn("secret", self.draw("old/name"))
        seen = {(server, headers["Authorization"]) for server, _, _, headers in self.requests}
        self.assertEqual(seen, {(self.hub, "Bearer secret"), (self.storage, None)})
        self.requests.clear()
        self.draw(HF_HUB_DISABLE_IMPLICIT_TOKEN="1")
        self.assertEqual({headers["Authorization"] for *_, headers in self.requests}, {None})

    def test_redirects_end_and_stay_on_http(self):
        self.refusals = [(302, {"Location": "/again"})] * 30
        self.assertIn("over 20 times", self.draw(status=1))
        self.refusals = [(302, {"Location": f"file://{MODEL}/unet/config.json"})]
        self.assertIn("protocol", self.draw(status=1))

    def test_it_waits_as_long_as_a_429_asks(self):
        self.refusals = [
            (429, {"RateLimit": '"api";r=0;t=1', "Retry-After": 500}),
            (429, {"Retry-After": 0}),
        ]
        start = time.monotonic()
        self.assertIn("again in 2 s", self.draw())
        self.assertGreaterEqual(time.monotonic() - start, 3)
        self.refusals = [(429, {"Retry-After": 86400})]
        self.assertIn("86400 s", self.draw("old/name", status=1))

    def test_a_gated_model_says_what_to_do(self):
        self.refusals = [(401, {"X-Error-Code": "GatedRepo"})]
        self.assertIn("accept its terms", self.draw(status=1))

    def test_a_cut_body_is_resumed_or_begun_again(self):
        self.faults = ["cut", "cut", "no range"]
        self.draw()
        self.assertEqual(self.ranges(), [None, "bytes=1000-", "bytes=2000-"])

    def test_what_a_killed_download_left_is_resumed_unless_it_is_wrong(self):
        blob = self.cache / "blobs" / etag_of(WEIGHTS, self.files[WEIGHTS])
        blob.parent.mkdir(parents=True)
        for left, ranges in (
            (self.files[WEIGHTS][:500], ["bytes=500-"]),
            (bytes(500), ["bytes=500-", None]),
        ):
            blob.unlink(missing_ok=True)
            blob.with_suffix(".incomplete").write_bytes(left)
            self.requests.clear()
            self.draw()
            self.assertEqual(self.ranges(), ranges)

    def test_wrong_bytes_are_never_kept(self):
        for fault, cause in (("long", "sent over"), ("wrong", "hash")):
            self.faults = [fault, fault]
            self.assertIn(cause, self.draw(status=1))
            self.assertFalse((self.cache / "snapshots" / COMMIT / WEIGHTS).exists())
        self.faults = []
        self.draw()

    def test_a_servers_names_cannot_leave_the_cache(self):
        self.commit = "../../../../out"
        self.assertIn("no valid commit", self.draw(status=1))
        self.commit, self.etag = COMMIT, "../../../../out"
        self.assertIn("no valid commit", self.draw(status=1))
        self.etag = None
        shard = "../../../../../../out.safetensors"
        self.files["unet/" + shard] = self.files.pop(WEIGHTS)
        self.files[WEIGHTS + ".index.json"] = json.dumps({"weight_map": {"a": shard}}).encode()
        self.assertIn("in the same folder", self.draw(status=1))
        self.assertEqual([path.name for path in self.folder.iterdir()], ["home"])

    def test_of_several_processes_one_downloads(self):
        processes = [
            self.start(f"sample --model some/net --steps 1 --count 1 --out {i}.npy")
            for i in range(3)
        ]
        for process in processes:
            said = process.communicate()[1]
            self.assertEqual(process.returncode, 0, said)
        self.assertEqual(len(self.downloads()), 4)


if __name__ == "__main__":
    unittest.main()
