"""The moderator's end: Flower's SuperLink, in this process, with only the sites' routes open.

Flower's control and runtime routes have no authentication, and they start runs that ship code.
The moderator needs neither, since it shares the link's state, so nothing can reach them.
"""

import base64
import math
import socket
import ssl
import threading
import time
from collections.abc import Callable, Collection, Generator, Mapping
from contextlib import contextmanager, suppress

import uvicorn
from flwr.app import Message as Envelope
from flwr.app import Metadata, RecordDict
from flwr.app.message import make_message
from flwr.common.constant import NOOP_ACCOUNT_NAME, NOOP_FLWR_AID, SUPERLINK_NODE_ID
from flwr.supercore.constant import FLEET_HTTP_PUBLIC_KEY_HEADER, NOOP_FEDERATION_ID, TaskType
from flwr.supercore.inflatable.inflatable_object import iterate_object_tree
from flwr.supercore.object_store import NoObjectInStoreError
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.superlink.main import create_app
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import Receive, Scope, Send

from stayfit.errors import InputError, StayfitError, quoted
from stayfit.federation.flower.envelope import FINISH, HEARTBEAT, enclose, put_together, take_apart
from stayfit.federation.flower.folder import Folder
from stayfit.federation.messages import Message

SITE_ROUTES = frozenset(
    f"/v1/fleet/{route}"
    for route in (
        *("activate-node", "deactivate-node", "send-node-heartbeat"),
        *("pull-messages", "push-messages", "pull-object", "push-object"),
    )
)
MAX_REQUEST = 1 << 28  # bytes
POLL = 0.02
CLOCK_SKEW = 600.0  # added to a message's life, which a site measures on its own clock
FAREWELL = 10.0  # seconds for the sites to hear that the run is over


class FlowerTransport:
    """The transport to real sites.

    A round starts ``pause`` seconds after the last, and each of its requests waits ``deadline``
    seconds for replies. The first round waits up to ``wait`` seconds for every site to join.
    """

    def __init__(
        self,
        folder: Folder,
        say: Callable[[str], object],
        deadline: float,
        wait: float,
        pause: float,
    ) -> None:
        self.say, self.deadline, self.wait, self.pause = say, deadline, wait, pause
        keys = {name: public_key_to_bytes(key) for name, key in folder.public_keys().items()}
        self.folder, self.sites = folder, list(keys)
        self._admitted = {base64.b64encode(key).decode() for key in keys.values()}
        self._app = create_app()
        self._app.state.enable_supernode_auth = True
        self._state = state = self._app.state.linkstate_factory.state()
        self._nodes = {
            name: state.create_node(NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, key, HEARTBEAT, name=name)
            for name, key in keys.items()
        }
        self._start_run()
        self._silent: set[str] = set()  # missed a deadline, so not asked again in this round
        self._begun = self._warned = False

    @contextmanager
    def listening(self, host: str, port: int) -> Generator[int]:
        """Serve the sites over TLS, and yield the port."""
        config = uvicorn.Config(
            self._guard,
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_level="critical",
            ssl_certfile=self.folder.certificate,
            ssl_keyfile=self.folder.moderator_key,
            timeout_graceful_shutdown=1,
        )
        try:
            config.load()
        except (OSError, ssl.SSLError) as error:
            raise InputError(
                f"Cannot use {self.folder.certificate} with {self.folder.moderator_key}: "
                f"{error.strerror}. Copy both from the folder that init wrote."
            ) from error
        server = uvicorn.Server(config)
        listener = _listen(host, port)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            _until(lambda: server.started or not thread.is_alive(), math.inf)
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            thread.join()

    async def _guard(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Pass a known site's request to Flower, which then checks its signature."""
        headers, handler = Request(scope).headers, self._app
        length = headers.get("content-length", "")
        if scope["path"] not in SITE_ROUTES:
            handler = PlainTextResponse("This port serves sites only.", 404)
        elif headers.get(FLEET_HTTP_PUBLIC_KEY_HEADER) not in self._admitted:
            handler = PlainTextResponse("The moderator does not know this key.", 403)
            if not self._warned:
                self._warned = True
                self.say("Refused a site with an unknown key.")
        elif not length.isdigit() or int(length) > MAX_REQUEST or "transfer-encoding" in headers:
            handler = PlainTextResponse("The request is too large.", 413)
        await handler(scope, receive, send)

    def begin(self, round_number: int) -> None:
        if self._begun:
            time.sleep(self.pause)
            _until(self._online, self.deadline)
        else:
            self.say(f"Round {round_number} starts when {quoted(self.sites)} have joined.")
            _until(lambda: len(self._online()) == len(self.sites), self.wait)
            if not self._online():
                raise StayfitError(
                    f"No site joined in {self.wait:g} seconds. Start them with "
                    "`stayfit federate join`, or give a longer --wait."
                )
        self._begun, self._warned, self._silent = True, False, set()

    def ask(self, request: Message, sites: Collection[str]) -> dict[str, Message]:
        if not self._begun:  # resumed after the last round
            self.begin(request["round"])
        return self._exchange(request, set(sites) - self._silent, self.deadline)

    def finish(self) -> None:
        """Tell the sites that they may stop."""
        self._exchange({"task": FINISH}, self.sites, FAREWELL)

    def _start_run(self) -> None:
        """Start a Flower run without an app bundle: there is no code to ship."""
        self._run = self._state.create_run(
            fab_id=None,
            fab_version=None,
            fab_hash=None,
            override_config={},
            federation_id=NOOP_FEDERATION_ID,
            federation_config=None,
            flwr_aid=NOOP_FLWR_AID,
            primary_task_type=TaskType.SERVER_APP,
        )
        self._task = self._state.get_run(run_ids=[self._run])[0].primary_task_id
        self._state.claim_task(self._task)
        self._state.activate_task(self._task)

    def _keep_run(self) -> bool:
        """Extend the run, unless it has ended.

        Flower ends a run after a minute without this, as in a long pause or on a machine that
        slept, and then drops its messages in silence.
        """
        return self._state.acknowledge_task_heartbeat(self._task)

    def _online(self) -> set[str]:
        nodes = self._state.get_nodes(self._run)
        return {name for name, node in self._nodes.items() if node in nodes}

    def _exchange(
        self, request: Message, sites: Collection[str], seconds: float
    ) -> dict[str, Message]:
        if not self._keep_run():
            self._start_run()
        content = enclose(request)
        sent = {self._push(content, name): name for name in self._online() & set(sites)}
        replies: dict[str, Message] = {}

        def settled() -> bool:
            if not self._keep_run():
                return True
            waiting = {asked: name for asked, name in sent.items() if name not in replies}
            replies.update(self._replies(waiting))
            return set(sent.values()) & self._online() <= set(replies)

        _until(settled, seconds)
        self._silent |= set(sent.values()) - set(replies)
        self._state.cancel_messages(run_id=self._run)  # frees requests and replies, late ones too
        return replies

    def _replies(self, sent: Mapping[str, str]) -> dict[str, Message]:
        """The replies that have arrived in full. ``sent`` gives the site of each request's id."""
        heads = self._state.get_messages(
            dst_node_id=SUPERLINK_NODE_ID, run_id=self._run, reply_to_message_ids=sent
        )
        replies = {}
        for head in heads:
            site = sent[head.metadata.reply_to_message_id]
            # Flower does not check that a reply comes from the site that was asked.
            is_own = head.metadata.src_node_id == self._nodes[site]
            if is_own and (reply := self._read(head)) is not None:
                replies[site] = reply
        return replies

    def _push(self, content: RecordDict, site: str) -> str:
        route = (self._run, "", SUPERLINK_NODE_ID, self._nodes[site], "", "")
        metadata = Metadata(*route, time.time(), self.deadline + CLOCK_SKEW, "query")
        head, tree, objects = take_apart(make_message(metadata, content))
        for name in self._state.object_store.preregister(self._run, tree):
            self._state.object_store.put(name, objects[name])
        self._state.store_messages([head])
        return tree.object_id

    def _read(self, head: Envelope) -> Message | None:
        """A reply, once all of it has arrived."""
        store, message_id = self._state.object_store, head.metadata.message_id
        with suppress(NoObjectInStoreError):
            parts = iterate_object_tree(store.get_object_tree(message_id))
            objects = {part.object_id: store.get(part.object_id) for part in parts}
            if all(objects.values()):
                return put_together(message_id, objects)
        return None


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --host or --port."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _until(condition: Callable[[], object], seconds: float) -> None:
    end = time.monotonic() + seconds
    while not condition() and time.monotonic() < end:
        time.sleep(POLL)
