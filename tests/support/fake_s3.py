"""A small S3 store on loopback that can imitate real ones' quirks. It checks no signature."""

import hashlib
import http.server
import itertools
import threading
import time
import urllib.parse


class FakeS3(http.server.ThreadingHTTPServer):
    """Has one bucket, named "bucket". Tests set the attributes below."""

    request_queue_size = 128

    errors: list[tuple[int, str]]  # What the next requests for entries get, in turn.
    forbidden = "nothing"  # Paths with this in them get 403.
    delay = 0  # Of each GET of an entry, in seconds.
    conditions = "quoted"  # How If-Match must give an ETag: "quoted", "bare", or None to ignore it.
    conflicts = 0  # How many writes of a lease get 409.
    write_interval = 0  # Seconds, within which another write to the same object gets 429.
    may_list = True
    page_size = 1000
    time_to_join = 0
    breaks_at_part = None  # Sets `is_down`, with which connections are closed unanswered.
    is_down = False
    wants_virtual_host = False
    session_token = None

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.errors, self.objects, self.uploads = [], {}, {}
        self.requests, self.written = [], []  # Methods and paths; the paths of the writes made.
        self.at_once = self.most_at_once = 0
        self.lock, self.last_writes, self.numbers = threading.Lock(), {}, itertools.count()
        threading.Thread(target=self.serve_forever, args=[0.05]).start()

    def __exit__(self, *exception):
        self.shutdown()
        super().__exit__(*exception)

    def handle_error(self, request, client_address):
        """Daemons are killed in the middle of requests."""


class _Refusal(Exception):
    """Has a status and S3's code."""


def _etag(body):
    return f'"{hashlib.md5(body).hexdigest()}"'


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        store, url = self.server, urllib.parse.urlsplit(self.path)
        self.query = dict(urllib.parse.parse_qsl(url.query, keep_blank_values=True))
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.name = url.path.removeprefix("/bucket")[1:]
        store.requests.append((self.command, self.name))
        if self.query.get("partNumber") == str(store.breaks_at_part):
            store.is_down = True
        if store.is_down:
            self.close_connection = True
            return
        if self.command == "GET" and "/entries/" in self.name:
            self._delay()
        try:
            with store.lock:
                self._check()
                body, etag = getattr(self, f"_{self.command.lower()}")()
            status = 200
        except _Refusal as refusal:
            status, code = refusal.args
            body, etag = f"<Error><Code>{code}</Code></Error>".encode(), ""
        pauses = int(store.time_to_join * 2) if self.command == "POST" and self.body else 0
        self.send_response(status)
        self.send_header("Content-Length", str(pauses + len(body)))
        self.send_header("ETag", etag)
        self.end_headers()
        for _ in range(pauses):
            time.sleep(0.5)
            self.wfile.write(b" ")
        self.wfile.write(body)

    do_GET = do_PUT = do_POST = do_DELETE = serve

    def _delay(self):
        store = self.server
        with store.lock:
            store.at_once += 1
            store.most_at_once = max(store.most_at_once, store.at_once)
        time.sleep(store.delay)
        with store.lock:
            store.at_once -= 1

    def _check(self):
        store = self.server
        if store.wants_virtual_host != self.headers["Host"].startswith("bucket."):
            raise _Refusal(403, "SecondLevelDomainForbidden")
        if store.session_token != self.headers["x-amz-security-token"]:
            raise _Refusal(400, "ExpiredToken")
        if store.forbidden in self.path:
            raise _Refusal(403, "AccessDenied")
        if "/entries/" in self.name and store.errors:
            raise _Refusal(*store.errors.pop(0))

    def _get(self):
        if (body := self.server.objects.get(self.name)) is not None:
            return body, _etag(body)
        if not self.server.may_list:
            raise _Refusal(403, "AccessDenied")
        if self.name:
            raise _Refusal(404, "NoSuchKey")
        if "continuation-token" in self.query:  # As it goes with a curl that signs "+" wrongly.
            raise _Refusal(403, "SignatureDoesNotMatch")
        names = sorted(n for n in self.server.objects if n.startswith(self.query["prefix"]))
        names = [name for name in names if name > self.query.get("start-after", "")]
        page = "".join(
            f"<Contents><Key>{n}</Key></Contents>" for n in names[: self.server.page_size]
        )
        page += f"<IsTruncated>{len(names) > self.server.page_size}</IsTruncated>"
        page += "<NextContinuationToken>a+b</NextContinuationToken>"
        return f"<ListBucketResult>{page}</ListBucketResult>".encode(), ""

    def _put(self):
        store = self.server
        if "uploadId" in self.query:
            store.uploads[self.query["uploadId"]].append(self.body)
            return b"", _etag(self.body)
        if time.monotonic() < store.last_writes.get(self.name, 0) + store.write_interval:
            raise _Refusal(429, "TooManyRequests")
        if "/leases/" in self.name and store.conflicts:
            store.conflicts -= 1
            raise _Refusal(409, "ConditionalRequestConflict")
        if store.conditions and self.name in store.objects:
            etag = _etag(store.objects[self.name])
            etag = etag.strip('"') if store.conditions == "bare" else etag
            if self.headers["If-None-Match"] or self.headers.get("If-Match", etag) != etag:
                raise _Refusal(412, "PreconditionFailed")
        store.objects[self.name], store.last_writes[self.name] = self.body, time.monotonic()
        store.written.append(self.name)
        return b"", _etag(self.body)

    def _post(self):
        store = self.server
        if "uploads" in self.query:
            store.uploads[number := str(next(store.numbers))] = []
            return f"<Result><UploadId>{number}</UploadId></Result>".encode(), ""
        store.objects[self.name] = b"".join(store.uploads.pop(self.query["uploadId"]))
        return b"<Result/>", ""

    def _delete(self):
        self.server.uploads.pop(self.query.get("uploadId"), None)
        if not self.query:
            self.server.objects.pop(self.name, None)
        return b"", ""

    def log_message(self, *args):
        pass
