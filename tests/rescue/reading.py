"""What a client makes of a stream, by a strict audit that shares no code with the rescue."""

import json
import re
from collections import defaultdict

from lastword_auditor.wire import Audit, FinishCause, Options, find_endpoint


class Read:
    def __init__(self, path, asked, body):
        path, _, query = path.partition("?")
        endpoint = find_endpoint("POST", path, query)
        info = endpoint.read_request(path, json.dumps(asked).encode())
        form = endpoint.framing_for(info)
        audit = Audit(endpoint.dialect, Options(strict=True), form, info, readable=(form,))
        self.said, self.copies, self.events = defaultdict(str), set(), []
        audit.tell(self)
        audit.feed(body)
        self.report = audit.finish(FinishCause.ITERATOR_END, 200)
        self.text, self.thought = self.said["text"], self.said["reasoning"]

    def decode(self, data):
        self.events.append(data.decode(errors="replace"))

    def wants_pieces(self):
        return True

    def hear(self, kind, data, pieces):
        for piece in pieces:
            if piece.stage in ("start", "delta") and isinstance(piece.value, str):
                self.said[piece.kind] += piece.value
            elif piece.kind == "text" and piece.value:
                self.copies.add(piece.value)

    def tags(self, *kinds):
        """Of the attempts that such ids or signatures came from."""
        return set(re.findall(rf"(?:{'|'.join(kinds)})_([A-Z])_", "".join(self.events)))
