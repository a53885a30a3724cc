#!/usr/bin/env python3
"""A Lifeboat fence webhook around ClusterLabs' fence agents. See docs/reference/fence-webhook.md."""

from __future__ import annotations

import argparse
import functools
import hmac
import json
import logging
import socket
import ssl
import subprocess
import uuid
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

# Lifeboat waits 9 s for a reading, and 20 s for the power to be cut.
SECONDS_FOR = {"status": 8, "off": 19}
MAX_REQUEST_BYTES = 4096
LOG = logging.getLogger("agents")


class WrongMachine(Exception):
    """The device cannot be shown to belong to the node."""


class BadInventory(Exception):
    """The inventory cannot be read, or is not safe to act on."""


def identity(text: object) -> set[bytes]:
    """A UUID in both of the byte orders that firmware uses. A placeholder has none."""
    try:
        parsed = uuid.UUID(str(text))
    except ValueError:
        return set()
    return {parsed.bytes, parsed.bytes_le} - {bytes(16), b"\xff" * 16}


@dataclass(frozen=True)
class Device:
    agent: str
    options: dict[str, str]
    uuid: str | None = ""

    def __post_init__(self) -> None:
        # Without it, a node whose name has passed to other hardware has the old machine switched off.
        if self.uuid is not None and not identity(self.uuid):
            raise ValueError(
                'it needs the machine\'s "uuid", or null if the machine has no usable one'
            )
        is_redfish = Path(self.agent).name == "fence_redfish"
        if is_redfish and not {"systems_uri", "systems-uri"} & self.options.keys():
            raise ValueError(
                "without systems_uri, fence_redfish switches the BMC's last system"
            )
        # Each option becomes a line, and an agent's default action is to reboot.
        for key, value in self.options.items():
            if key in ("action", "option") or not f"{key}={value}".isprintable():
                raise ValueError(f"the option {key!r} is not allowed")

    def run(self, action: str, node_uuid: object) -> subprocess.CompletedProcess[str]:
        if self.uuid and not identity(self.uuid) & identity(node_uuid):
            raise WrongMachine(
                f"the inventory has the UUID {self.uuid}, but the node's is {node_uuid}"
            )
        # On standard input, a password stays out of the list of processes.
        lines = [f"{key}={value}\n" for key, value in self.options.items()]
        return subprocess.run(
            [self.agent],
            input=f"{''.join(lines)}action={action}\n",
            capture_output=True,
            text=True,
            errors="replace",
            timeout=SECONDS_FOR[action],
            check=False,
        )

    def state(self, node_uuid: object) -> str:
        result = self.run("status", node_uuid)
        # Bad options give the code 2 as well, so the words have to agree with it.
        for code, state in [(0, "on"), (2, "off")]:
            said = f"Status: {state.upper()}" in result.stdout.splitlines()
            if result.returncode == code and said:
                return state
        raise subprocess.CalledProcessError(result.returncode, self.agent)

    def turn_off(self, node_uuid: object) -> None:
        self.run("off", node_uuid).check_returncode()


@functools.lru_cache(maxsize=1)
def parse_inventory(text: bytes) -> dict[str, Device]:
    devices = {}
    for node, entry in json.loads(text).items():
        try:
            devices[node] = Device(**entry)
        except (ValueError, TypeError, AttributeError) as error:
            raise ValueError(f"the entry of {node}: {error}") from None
    plugs = {json.dumps(it.options, sort_keys=True) for it in devices.values()}
    if len(plugs) < len(devices):
        raise ValueError("it gives two nodes the same device")
    return devices


def read_inventory(path: Path) -> dict[str, Device]:
    """An earlier version never stands in for a bad one, since the edit may have followed a change of the wiring."""
    try:
        return parse_inventory(path.read_bytes())
    except (OSError, ValueError, AttributeError) as error:
        raise BadInventory(f"the inventory {path}: {error}") from None


def read_token(path: Path) -> bytes:
    """It is empty if the file cannot be read, and an empty token admits nobody."""
    try:
        return path.read_bytes().strip()
    except OSError:
        return b""


class Handler(BaseHTTPRequestHandler):
    timeout = 10
    inventory_file: Path
    token_file: Path

    def do_POST(self) -> None:
        status, answer = self.answer()
        body = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def answer(self) -> tuple[HTTPStatus, dict[str, str]]:
        try:
            length = int(self.headers.get("Content-Length", 0))
            body = self.rfile.read(max(0, min(length, MAX_REQUEST_BYTES)))
            question = json.loads(body)
            node, node_uuid = str(question["node"]), question.get("systemUUID")
        except (ValueError, KeyError, TypeError, RecursionError):
            return HTTPStatus.BAD_REQUEST, {"error": "expected JSON with a node"}
        token = read_token(self.token_file)
        given = self.headers.get("Authorization", "").encode()
        if not token or not hmac.compare_digest(given, b"Bearer " + token):
            return HTTPStatus.UNAUTHORIZED, {"error": "wrong token"}
        try:
            device = read_inventory(self.inventory_file).get(node)
            if self.path == "/state":
                state = device.state(node_uuid) if device else "unknown"
                return HTTPStatus.OK, {"node": node, "state": state}
            if self.path == "/off" and device:
                device.turn_off(node_uuid)
                return HTTPStatus.ACCEPTED, {"node": node}
        except BadInventory as error:
            LOG.warning("%s", error)
            return HTTPStatus.SERVICE_UNAVAILABLE, {"error": str(error)}
        except WrongMachine as error:
            LOG.warning("refused to answer for %r: %r", node, error)
            return HTTPStatus.CONFLICT, {"error": str(error)}
        except (OSError, subprocess.SubprocessError) as error:
            # What the agent printed is left out, since it can hold the password.
            LOG.warning("the fence agent of %r failed: %s", node, error)
            return HTTPStatus.BAD_GATEWAY, {"error": "the fence agent failed"}
        return HTTPStatus.NOT_FOUND, {"error": "unknown action or node"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inventory", type=Path, required=True)
    parser.add_argument("--token-file", type=Path, required=True)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8443)
    parser.add_argument("--cert", help="PEM file with this server's key and chain")
    args = parser.parse_args()
    if args.host not in ("127.0.0.1", "::1") and not args.cert:
        parser.error("--cert is needed beyond loopback")

    try:
        read_inventory(args.inventory)
    except BadInventory as error:
        parser.error(str(error))
    if not read_token(args.token_file):
        parser.error(f"{args.token_file} is empty, or cannot be read")
    Handler.inventory_file = args.inventory
    Handler.token_file = args.token_file
    if ":" in args.host:
        ThreadingHTTPServer.address_family = socket.AF_INET6
    server = ThreadingHTTPServer((args.host, args.port), Handler)
    if args.cert:
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(args.cert)
        # The handshake is left to each request's thread, so a slow client holds up no other.
        server.socket = tls.wrap_socket(
            server.socket, server_side=True, do_handshake_on_connect=False
        )
    server.serve_forever()


if __name__ == "__main__":
    main()
