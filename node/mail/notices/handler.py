"""A sentinel's notice travels as plain mail does, under kinds that the policy can name."""

from node.mail.handler import Handler


class NoticeHandler(Handler):
    feature = "sentinels"
    kinds = ("sentinel.matched", "sentinel.exhausted", "sentinel.killed")


HANDLER = NoticeHandler
