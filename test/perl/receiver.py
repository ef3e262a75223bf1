"""The server behind FlowReceiver.pm: receiver.py DIRECTORY PORT [CERTIFICATE KEY]

It logs each request to DIRECTORY/requests, and answers as DIRECTORY/rules says at the time.
"""

import json
import re
import ssl
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

directory = Path(sys.argv[1])
log = (directory / "requests").open("ab", buffering=0)
lock = threading.Lock()


def read_rules():
    return json.loads((directory / "rules").read_text())


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    running = 0

    def do_POST(self):
        length = int(self.headers["Content-Length"])
        body = self.rfile.read(length)
        if len(body) < length:
            return
        rules = read_rules()
        applies = re.search(rules.get("match", ""), body.decode())
        status = rules.get("status", 200) if applies else 200
        hangs = applies and rules.get("hang")
        with lock:
            Handler.running += 1
            entry = {
                "path": self.path,
                "headers": dict(self.headers),
                "body": json.loads(body),
                "status": None if hangs else status,
                "at": time.time(),
                "running": Handler.running,
            }
            log.write(json.dumps(entry).encode() + b"\n")
        while hangs and read_rules().get("hang"):
            time.sleep(0.02)
        with lock:
            Handler.running -= 1

        answer = f"answer to {self.path}".encode()
        self.send_response(503 if hangs else status)
        for name, value in rules.get("headers", {}).items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, *_):
        pass


server = Server(("127.0.0.1", int(sys.argv[2])), Handler)
if len(sys.argv) > 3:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(sys.argv[3], sys.argv[4])
    server.socket = context.wrap_socket(server.socket, server_side=True)
print("ready", flush=True)
threading.Thread(target=server.serve_forever, daemon=True).start()
sys.stdin.read()
