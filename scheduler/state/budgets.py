"""How each budget stood when it was last checked. `waking/spending.py` keeps these rows true."""

from sqlite3 import Connection
from typing import NamedTuple

from envelope.address import split_local_part
from envelope.ports import Transaction
from meshpost.units import show_time
from scheduler.state.usage import Scope

# In a query on the table `agents`: whether a budget keeps that agent from starting.
HOLDS_BACK = """(agents.runner != 'attached' AND EXISTS (
    SELECT 1 FROM budgets AS b WHERE spent_until IS NOT NULL
    AND b.name = iif(scope = 'agent', agents.address, agents.project)))"""


class Standing(NamedTuple):
    scope: Scope
    name: str
    project: str
    terms: str  # In words.
    checked_at: float
    spent_until: float | None = None
    told_at: float | None = None  # When the operator last heard that it is spent.
    told_of_prices: bool = False

    @property
    def title(self) -> str:
        return f"the budget of {'the project ' if self.scope == 'project' else ''}{self.name}"

    @property
    def as_reason(self) -> str:
        return f"{self.title} is spent until {show_time(self.spent_until or 0)}"

    @property
    def until_when(self) -> str:
        return f"{self.terms}, until {show_time(self.spent_until or 0)}"


def get(db: Connection, scope: Scope, name: str) -> Standing | None:
    return next(iter(_select(db, "WHERE scope = ? AND name = ?", scope, name)), None)


def in_project(db: Connection, project: str) -> list[Standing]:
    return _select(db, "WHERE project = ?", project)


def everyone(db: Connection) -> list[Standing]:
    return _select(db, "ORDER BY project, scope DESC, name")


def spent(db: Connection) -> list[Standing]:
    return _select(db, "WHERE spent_until IS NOT NULL")


def holding_back(db: Connection, agent: str) -> Standing | None:
    """Of its own and its project's, the one that is spent for longer."""
    both = get(db, "agent", agent), get(db, "project", split_local_part(agent)[0])
    found = (each for each in both if each and each.spent_until)
    return max(found, key=lambda each: each.spent_until or 0, default=None)


def put(tx: Transaction, standing: Standing) -> None:
    marks = ", ".join("?" * len(standing))
    tx.db.execute(f"INSERT OR REPLACE INTO budgets VALUES ({marks})", standing)


def delete(tx: Transaction, scope: Scope, name: str) -> None:
    tx.db.execute("DELETE FROM budgets WHERE scope = ? AND name = ?", (scope, name))


def _select(db: Connection, clause: str, *values: object) -> list[Standing]:
    rows = db.execute(f"SELECT {', '.join(Standing._fields)} FROM budgets {clause}", values)
    return list(map(Standing._make, rows))
