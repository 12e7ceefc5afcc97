"""The parts that the node's mail works with. `reload` replaces the limits and the policy."""

from collections.abc import Callable, Sequence

from envelope.limits import Limits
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

    @property
    def disk_is_low(self) -> bool:
        return self.free_disk() < self.limits.free_disk
