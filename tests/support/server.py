"""A small web server on loopback that can misbehave."""

import contextlib
import http.server
import socket
import threading


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append((self.path, self.headers.get("Range")))
        mood = server.moods.pop(0) if server.moods else "fine"
        server.logins.append(self.headers.get("Authorization"))
        if isinstance(mood, tuple):
            self.send_response(mood[0])
            for name, value in {"Content-Length": "0", **mood[1]}.items():
                self.send_header(name, value)
            self.end_headers()
            return
        content = server.files.get(self.path)
        if content is None or isinstance(mood, int):
            self.send_error(404 if content is None else mood)
            return
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if mood != "no ranges" else 0
        if start >= len(content):
            self.send_error(416)
            return
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(content) - start))
        self.end_headers()
        self.wfile.write(content[start : start + len(content) // 2] if mood == "cut" else content[start:])

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def serving(files, moods=()):
    """Each request takes the next mood: an error's number, (number, headers), "cut" or "no ranges"."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.files, server.moods, server.requests = files, list(moods), []
        server.logins = []
        server.address = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
