"""A site's end: Flower's Fleet client, answering with the stayfit that is installed here.

Flower's SuperNode would fetch each run's app and execute it. This client never asks for an app,
starts no process and opens no port, so no moderator can run code beside the rows.
"""

import re
import ssl
import threading
import time
from collections.abc import Callable, Generator
from contextlib import contextmanager, suppress

import httpx
from flwr.app import Message as Envelope
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto import fleet_pb2 as fleet
from flwr.proto.heartbeat_pb2 import SendNodeHeartbeatRequest
from flwr.proto.message_pb2 import ObjectTree, PullObjectRequest, PushObjectRequest
from flwr.proto.node_pb2 import Node
from flwr.supercore.inflatable.inflatable_object import iterate_object_tree
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

from stayfit.errors import InputError, StayfitError
from stayfit.federation.flower.envelope import FINISH, HEARTBEAT, enclose, put_together, take_apart
from stayfit.federation.flower.folder import Folder
from stayfit.federation.messages import Message

QUICKEST, SLOWEST = 0.02, 1.0  # seconds between polls, which slow down while nothing is asked
_ADDRESS = re.compile(r"([\w.-]+|\[[\da-fA-F:]+\]):(\d{1,5})")


class Connection:
    """One site's connection to the moderator at ``address``."""

    def __init__(
        self, folder: Folder, site: str, address: str, say: Callable[[str], object]
    ) -> None:
        if not (parsed := _ADDRESS.fullmatch(address)) or not 0 < int(parsed[2]) < 1 << 16:
            raise InputError(f'The moderator\'s address must be HOST:PORT, not "{address}".')
        key = folder.site_key(site)
        try:
            trusted = ssl.create_default_context(cafile=folder.authority)
        except OSError as error:
            raise InputError(
                f"Cannot use {folder.authority}: {error.strerror}. Copy it from the moderator."
            ) from error
        signer = NodeAuthHttpInterceptor(key, key.public_key())
        self._client = FleetHttpClient(f"https://{address}", interceptors=[signer], verify=trusted)
        self._public_key = public_key_to_bytes(key.public_key())
        self.site, self.address, self.say = site, address, say

    def take_part(self, answer: Callable[[Message], Message], patience: float) -> None:
        """Answer requests until the run ends, or the moderator is gone for ``patience`` seconds."""
        last_contact, last_cause = time.monotonic(), ""
        with self._client:
            while True:
                joined = False
                try:
                    with self._online() as node:
                        joined, last_cause = True, ""
                        self.say(f'Joined {self.address} as "{self.site}".')
                        return self._serve(node, answer)
                except httpx.HTTPError as error:
                    cause = "the connection was lost" if joined else self._cause(error)
                last_contact = time.monotonic() if joined else last_contact
                if time.monotonic() - last_contact >= patience:
                    raise StayfitError(
                        f"Gave up on the moderator at {self.address}: {cause}. "
                        "Check that it is serving there, then join again."
                    )
                if cause != last_cause:
                    self.say(f"Waiting for the moderator at {self.address}: {cause}.")
                last_cause = cause
                time.sleep(SLOWEST)

    def _cause(self, error: httpx.HTTPError) -> str:
        """Why joining failed. Raises where trying again cannot help."""
        if _is_untrusted(error):
            raise InputError(
                f"The server at {self.address} has no valid certificate from this federation. "
                "Check ca.crt, and that init was given this host with --host."
            ) from error
        if not isinstance(error, httpx.HTTPStatusError):
            return "it does not answer"
        if error.response.status_code == httpx.codes.FORBIDDEN:
            raise InputError(
                f'The moderator refused "{self.site}": its key is unknown. '
                f"The moderator needs this site's sites/{self.site}.pub."
            ) from error
        if error.response.status_code == httpx.codes.UNAUTHORIZED:
            return "it rejects this site's signature, which needs both clocks to be right"
        return "this site is online already, or was until a moment ago"

    @contextmanager
    def _online(self) -> Generator[Node]:
        """Be listed as online, with a heartbeat that goes on while the site trains."""
        joining = fleet.ActivateNodeRequest(
            public_key=self._public_key, heartbeat_interval=HEARTBEAT
        )
        node = Node(node_id=self._client.ActivateNode(joining).node_id)
        stop = threading.Event()

        def beat() -> None:
            while not stop.wait(HEARTBEAT / 2):
                with suppress(httpx.HTTPError):
                    request = SendNodeHeartbeatRequest(node=node, heartbeat_interval=HEARTBEAT)
                    self._client.SendNodeHeartbeat(request)

        heart = threading.Thread(target=beat, daemon=True)
        heart.start()
        try:
            yield node
        finally:
            stop.set()
            heart.join()
            with suppress(httpx.HTTPError):
                self._client.DeactivateNode(fleet.DeactivateNodeRequest(node_id=node.node_id))

    def _serve(self, node: Node, answer: Callable[[Message], Message]) -> None:
        delay, last_id = QUICKEST, None
        while True:
            pulled = self._client.PullMessages(fleet.PullMessagesRequest(node=node))
            trees = pulled.message_object_trees
            # A request stays on offer until the moderator has every site's reply.
            if not trees or trees[0].object_id == last_id:
                delay = min(1.3 * delay, SLOWEST)
                time.sleep(delay)
                continue
            delay, last_id = QUICKEST, trees[0].object_id
            head = message_from_proto(pulled.messages_list[0])
            request = self._read(node, head, trees[0])
            if request is None:
                continue
            if request.get("task") == FINISH:
                return
            self._reply(node, head, answer(request))

    def _read(self, node: Node, head: Envelope, tree: ObjectTree) -> Message | None:
        """A request, unless its deadline has passed and the moderator has dropped it."""
        objects = {}
        for part in iterate_object_tree(tree):
            wanted = PullObjectRequest(
                node=node, run_id=head.metadata.run_id, object_id=part.object_id
            )
            objects[part.object_id] = self._client.PullObject(wanted).object_content
        return put_together(tree.object_id, objects) if all(objects.values()) else None

    def _reply(self, node: Node, asked: Envelope, reply: Message) -> None:
        head, tree, objects = take_apart(Envelope(enclose(reply), reply_to=asked))
        pushed = self._client.PushMessages(
            fleet.PushMessagesRequest(
                node=node, messages_list=[message_to_proto(head)], message_object_trees=[tree]
            )
        )
        place = {"node": node, "run_id": asked.metadata.run_id, "session_id": pushed.session_id}
        for name in objects.keys() & set(pushed.objects_to_push):
            self._client.PushObject(
                PushObjectRequest(**place, object_id=name, object_content=objects[name])
            )


def _is_untrusted(error: BaseException | None) -> bool:
    """Whether an error came from a certificate that failed its check."""
    while error is not None and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None
