"""stayfit's messages inside Flower's."""

from flwr.app import ConfigRecord, RecordDict
from flwr.app import Message as Envelope
from flwr.app.message import remove_content_from_message
from flwr.proto.message_pb2 import ObjectTree
from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects, get_object_tree
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents

from stayfit.federation.messages import Message, from_bytes, to_bytes

HEARTBEAT = 10  # seconds, the least that Flower allows; a site is offline after missing two
FINISH = "finish"


def enclose(message: Message) -> RecordDict:
    return RecordDict({"stayfit": ConfigRecord({"json": to_bytes(message)})})


def take_apart(envelope: Envelope) -> tuple[Envelope, ObjectTree, dict[str, bytes]]:
    """A message as Flower moves it: a head, a tree of objects, and each object's bytes."""
    vars(envelope.metadata)["_message_id"] = envelope.object_id
    objects = {name: part.deflate() for name, part in get_all_nested_objects(envelope).items()}
    return remove_content_from_message(envelope), get_object_tree(envelope), objects


def put_together(message_id: str, objects: dict[str, bytes]) -> Message:
    """The message in some objects. An empty one, which every reader refuses, if there is none."""
    try:
        envelope = inflate_object_from_contents(message_id, objects)
        content = envelope.content["stayfit"]["json"] if isinstance(envelope, Envelope) else b""
        return from_bytes(content) if isinstance(content, bytes) else {}
    except Exception:  # another party's bytes can surface as nearly any kind of error
        return {}
