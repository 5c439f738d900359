"""Small feeds and PDFs, and a site on loopback that serves whatever a test puts on it."""

import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def rss(*titles, summary="", ids=True):
    """A feed of these entries, which are given oldest first."""
    items = "".join(
        f"<item><title>{title}</title><link>/{title}</link><description>{summary}</description>"
        + (f"<guid isPermaLink='false'>{title}</guid></item>" if ids else "</item>")
        for title in reversed(titles)
    )
    return f"<rss version='2.0'><channel><title>News</title>{items}</channel></rss>"


def atom(*titles):
    entries = "".join(
        f"<entry><id>urn:{title}</id><title>{title}</title></entry>" for title in reversed(titles)
    )
    return f"<feed xmlns='http://www.w3.org/2005/Atom'><title>Blog</title>{entries}</feed>"


def pdf(text="", *, pages=1, padding=0):
    """A PDF with this text on each page, in a stream that unpacks to `padding` more bytes."""
    stream = zlib.compress(f"BT /F 12 Tf 9 9 Td ({text}) Tj ET".encode() + b" " * padding, 1)
    font = b"<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    kids = b" ".join(b"%d 0 R" % (4 + n) for n in range(pages))
    objects = [
        b"<</Type/Catalog/Pages 2 0 R>>",
        b"<</Type/Pages/Count %d/Kids[%s]>>" % (pages, kids),
        b"<</Length %d/Filter/FlateDecode>>stream\n%s\nendstream" % (len(stream), stream),
        *[b"<</Type/Page/Parent 2 0 R/Contents 3 0 R/Resources%s>>" % font] * pages,
    ]
    data, table = b"%PDF-1.4\n", b"xref\n0 %d\n0000000000 65535 f \n" % (len(objects) + 1)
    for number, body in enumerate(objects, 1):
        table += b"%010d 00000 n \n" % len(data)
        data += b"%d 0 obj\n%s\nendobj\n" % (number, body)
    trailer = b"trailer<</Size %d/Root 1 0 R>>\nstartxref\n%d\n" % (len(objects) + 1, len(data))
    return data + table + trailer + b"%%EOF\n"


class Site:
    """`pages[path]` is a body, a status, or a function that gives one. `headers` go with each."""

    def __init__(self):
        self.pages, self.headers, self.statuses = {}, {"Content-Type": "text/html"}, []

    def __enter__(self):
        site = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                status, body = site._answer(self.path, self.headers)
                site.statuses.append(status)
                self.send_response(status)
                for name, value in site.headers.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body.encode() if isinstance(body, str) else body)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.host = f"127.0.0.1:{self._server.server_port}"
        self.url = f"http://{self.host}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, path, asked):
        page = self.pages.get(path, 404)
        page = page() if callable(page) else page
        if isinstance(page, int):
            return page, ""
        conditions = {"If-None-Match": "ETag", "If-Modified-Since": "Last-Modified"}
        if any(asked.get(name, 0) == self.headers.get(own) for name, own in conditions.items()):
            return 304, ""
        return 200, page
