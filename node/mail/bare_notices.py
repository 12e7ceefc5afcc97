"""A notice that did not get through with its files, made again without them."""

import json
from contextlib import suppress

from envelope.files import attachments
from envelope.letter import Receipt
from envelope.message import Draft, Message
from meshpost.errors import BadInput
from meshpost.protocol.data import data_to_text
from meshpost.protocol.lifecycle import State
from node.files.finding import listed
from node.mail.context import MailContext
from scheduler.sentinels import notices
from scheduler.sentinels.probe import Evidence

_FOR_ITS_FILES = (State.REFUSED, State.EXPIRED)  # But what an operator denies stays denied.


def may_be_for_files(notice: Message, end: Receipt) -> bool:
    return bool(notice.files) and end.says in _FOR_ITS_FILES


def without_files(mail: MailContext, notice: Message, end: Receipt, to: str) -> Draft:
    names = [each.name for each in attachments(notice.files)]
    why = (end.reason or "no reason was given").rstrip(".")
    line = (
        f"Left out {listed(names, 'file')}. The notice with them ended as {end.says}: "
        f"{why}. On {mail.name}, `meshpost save {notice.id}` copies them."
    )
    text, data = notice.data, json.loads(notice.data or "{}")
    with suppress(BadInput):  # The data has no room for it.
        text = data_to_text(data | {notices.LEFT_OUT: [line, *data.get(notices.LEFT_OUT, [])]})
    body = notices.body(Evidence(line, {}, notice.body), mail.limits.body)
    return Draft(notice.sender, to, body, notice.priority, notice.kind, data=text, automatic=True)
