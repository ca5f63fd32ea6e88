"""Another mutating webhook, which runs after pullguard and adds a container."""

import base64
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from .objects import mutating_webhook


@contextmanager
def sidecar_injector(cluster, ca, image, namespace_labels):
    patch = [{"op": "add", "path": "/spec/containers/-", "value": {"name": "sidecar", "image": image}}]

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            encoded = base64.b64encode(json.dumps(patch).encode()).decode()
            answer = {
                "uid": review.pop("request")["uid"],
                "allowed": True,
                "patchType": "JSONPatch",
                "patch": encoded,
            }
            body = json.dumps({**review, "response": answer}).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.socket = ca.issue().server_context().wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    # Mutators run in the order of their names.
    registration = mutating_webhook(
        "sidecar", f"https://127.0.0.1:{server.server_port}/", ca, namespace_labels
    )
    cluster.create(registration)
    try:
        yield
    finally:
        cluster.delete(registration["kind"], "sidecar")
        server.shutdown()
        server.server_close()
