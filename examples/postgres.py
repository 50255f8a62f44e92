"""Stores a webhook's messages in PostgreSQL, each of them once.

usage: postgres.py PORT SECRET_FILE

libpq's variables, such as PGHOST and PGDATABASE, name the database. docs/webhooks.md has the
broker's side.
"""

import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psycopg
from standardwebhooks.webhooks import Webhook, WebhookVerificationError

TABLE = """
CREATE TABLE IF NOT EXISTS messages (
    id uuid PRIMARY KEY,
    time timestamptz NOT NULL,
    topic text NOT NULL,
    payload bytea NOT NULL,
    properties jsonb
)"""

# A message that comes again has the same id, and adds no row.
INSERT = """
INSERT INTO messages
SELECT id, time, topic,
       coalesce(convert_to(payload, 'UTF8'), decode(payload_base64, 'base64')), properties
FROM jsonb_to_recordset(%s::jsonb) AS sent (
    id uuid, time timestamptz, topic text, payload text, payload_base64 text, properties jsonb
)
ON CONFLICT (id) DO NOTHING"""


class Handler(BaseHTTPRequestHandler):
    """The broker keeps one connection open, and each gets a connection to the database."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 60
    signature: Webhook
    database: psycopg.Connection | None = None

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            self.signature.verify(body, dict(self.headers), json_parse=False)
            self.store(body)
        except WebhookVerificationError as error:
            self.answer(HTTPStatus.UNAUTHORIZED, error)
        except (psycopg.DataError, psycopg.IntegrityError) as error:
            # The broker finds the message that is to blame, and sets it aside.
            self.answer(HTTPStatus.UNPROCESSABLE_ENTITY, error)
        except psycopg.Error as error:
            self.answer(HTTPStatus.SERVICE_UNAVAILABLE, error)
        else:
            self.answer(HTTPStatus.OK)

    def store(self, lines: bytes) -> None:
        """Returns once the rows are committed."""
        if self.database is None or self.database.closed:
            self.database = psycopg.connect(autocommit=True)
        array = b"[" + b",".join(lines.splitlines()) + b"]"
        self.database.execute(INSERT, [array.decode()])

    def answer(self, status: HTTPStatus, error: Exception | None = None) -> None:
        text = str(error or "").encode()
        if error:
            self.log_error("%s", error)
        self.send_response_only(status)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)

    def finish(self) -> None:
        if self.database is not None:
            self.database.close()
        super().finish()


def main(port: str, secret_file: str) -> None:
    Handler.signature = Webhook(Path(secret_file).read_text().strip())
    with psycopg.connect() as database:
        database.execute(TABLE)
    with ThreadingHTTPServer(("127.0.0.1", int(port)), Handler) as server:
        print(f"Listening on 127.0.0.1:{server.server_port}", file=sys.stderr)
        server.serve_forever()


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
