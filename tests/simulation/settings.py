"""What a simulated node's node.yaml says, how its operator changes that, and what it means."""

from typing import NamedTuple

TIMEOUT = 6  # Seconds that an activation may take.
CHANNEL = "#news"
RUNNERS = ("bot", "aide")
QUOTAS = {"unreadPerAgent": 3, "heldPerPeer": 2, "relayedPerPair": 2}
# The largest letter just fits among the held, and is over the others.
QUOTAS |= {"heldBytesPerPeer": 90_000, "unreadBytesPerAgent": 60_000, "relayedFilesPerPair": 60_000}

# None refuses `pm`, who must hear the answers and notices that the checks count.
POLICIES = (
    (),
    ({"to": "bot", "action": "accept", "maxPriority": "P0"},),
    ({"to": "bot", "action": "hold"},),
    ({"to": "pm", "action": "hold"}, {"to": "aide", "action": "refuse"}),
    ({"kind": "channel.join", "action": "hold"}, {"to": "aide", "action": "refuse"}),
    ({"to": CHANNEL, "action": "hold"},),
    ({"to": CHANNEL, "action": "refuse"},),
    ({"kind": "channel.join", "action": "refuse"},),
    ({"to": "bot", "attachments": True, "action": "refuse"},),
    ({"attachments": True, "action": "hold"},),
)


class Agent(NamedTuple):
    input: str = "prompt"
    reply: str = "stdout"
    role: str | None = "worker"
    is_attached: bool = False

    def as_config(self):
        role = {"role": self.role} if self.role else {}
        runs = {"command": ["bot"], "input": self.input, "reply": self.reply}
        return role if self.is_attached else role | runs | {"timeoutMs": TIMEOUT * 1000}


class Settings(NamedTuple):
    node: dict
    bot: Agent
    aide: Agent | None
    has_channel: bool
    slots: int
    has_quotas: bool
    retention: int | None  # Seconds.
    policy: tuple

    @classmethod
    def drawn(cls, chance, node, has_channel, retention):
        bot, aide = (Agent("body" if chance.random() < 0.3 else "prompt") for _ in RUNNERS)
        slots, has_quotas = chance.choice([1, 1, 8]), chance.random() < 0.3
        aide = aide if chance.random() < 0.7 else None
        policy = chance.choice(POLICIES) if chance.random() < 0.3 else ()
        return cls(node, bot, aide, has_channel, slots, has_quotas, retention, policy)

    def as_config(self):
        agents = {name: self.agent(name).as_config() for name in RUNNERS if self.agent(name)}
        limits = {"lease": "5s", "activations": self.slots} | (QUOTAS if self.has_quotas else {})
        return {
            "node": self.node,
            "policy": list(self.policy),
            "agents": {"pm": {"role": "lead"}} | agents,
            "channels": [CHANNEL if self.has_channel else "#project"],
            "scheduler": {"noEffectNudge": {"enabled": False}},
            "limits": limits | ({"retention": self.retention} if self.retention else {}),
        }

    def agent(self, name):
        return Agent(role="lead", is_attached=True) if name == "pm" else getattr(self, name, None)

    def has(self, recipient):
        return self.has_channel if recipient == CHANNEL else self.agent(recipient) is not None

    def action(self, recipient, kind, has_files):
        """What the policy does with such mail. None leaves it to the sender's standing."""
        for rule in self.policy:
            mail = {"to": recipient, "kind": kind, "attachments": has_files}
            if all(rule.get(name, value) == value for name, value in mail.items()):
                return rule["action"]
        return None

    def changed(self, chance, is_host):
        """The name of a change, and the settings after it."""
        name = chance.choice([name for name in RUNNERS if self.agent(name)])
        if not self.aide and chance.random() < 0.5:
            return "agent added", self._replace(aide=Agent())
        if is_host and not self.has_channel and chance.random() < 0.7:
            return "channel added", self._replace(has_channel=True)
        changes = [("policy", self._replace(policy=chance.choice(POLICIES))) for _ in range(3)]
        changes += [
            ("slots", self._replace(slots=8 if self.slots == 1 else 1)),
            ("quotas", self._replace(has_quotas=not self.has_quotas)),
            ("input", self.flipped(name, "input", "prompt", "body")),
            ("reply", self.flipped(name, "reply", "stdout", "none")),
            ("role", self.flipped(name, "role", "worker", None)),
        ]
        if self.aide:
            changes += [("agent removed", self._replace(aide=None))] * 2
            changes.append(("runner", self.flipped("aide", "is_attached", False, True)))
        if self.has_channel:
            changes += [("channel removed", self._replace(has_channel=False))] * 2
        return chance.choice(changes)

    def flipped(self, name, field, one, other):
        agent = self.agent(name)
        value = other if getattr(agent, field) == one else one
        return self._replace(**{name: agent._replace(**{field: value})})
