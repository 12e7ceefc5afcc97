"""What the node's mail is handled by. `reload` replaces the limits and the policy."""

from collections.abc import Callable
from dataclasses import dataclass, field

from envelope.limits import Limits
from node.mail.policy import Policy
from node.mail.roles.roles import Roles
from scheduler.runners.workplaces import Workplaces
from scheduler.state.projects import Plans


@dataclass
class MailContext:
    name: str
    limits: Limits
    policy: Policy
    plans: Plans
    workplaces: Workplaces
    free_disk: Callable[[], int]
    roles: Roles = field(default_factory=Roles)

    @property
    def disk_is_low(self) -> bool:
        return self.free_disk() < self.limits.free_disk
