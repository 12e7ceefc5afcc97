"""The parts that the node's mail works with. `reload` replaces the limits and the policy."""

from collections.abc import Callable, Sequence
from sqlite3 import Connection

from envelope.limits import Limits
from mesh.peers import peers
from node.files.blobs import Blobs
from node.files.copying import Copier
from node.mail.handler import Handler, Handlers
from node.mail.policy import Policy
from node.mail.roles.roles import Roles
from scheduler.ports import Mailer
from scheduler.runners.workplaces import Workplaces
from scheduler.state.projects import Plans


class MailContext:
    mailer: Mailer  # For calls into the scheduler. `MailService` sets it to itself.
    copier: Copier  # It sets this too.
    operator: str | None = None  # `node.operator`.

    def __init__(
        self,
        name: str,
        limits: Limits,
        policy: Policy,
        plans: Plans,
        workplaces: Workplaces,
        free_disk: Callable[[], int],
        blobs: Blobs,
        handlers: Sequence[type[Handler]],
    ) -> None:
        self.name, self.limits, self.policy = name, limits, policy
        self.plans, self.workplaces, self.free_disk = plans, workplaces, free_disk
        self.blobs, self.roles = blobs, Roles()
        self.handlers = Handlers([handler(self) for handler in handlers])

    def forwards_to(self, db: Connection) -> str | None:
        """While its node is no peer, mail for `user` stays here."""
        node = self.operator and self.operator.partition("@")[2]
        return self.operator if node and peers.by_name(db, node) else None

    @property
    def disk_is_low(self) -> bool:
        return self.free_disk() < self.limits.free_disk
