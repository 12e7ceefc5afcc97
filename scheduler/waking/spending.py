"""Budgets: when one is spent, until when, and what the operator is told.

A budget is checked when something is charged to it, when its file is loaded, and when its time
comes. Everything else only reads the result.
"""

import json
from collections.abc import Iterable
from sqlite3 import Connection

from envelope.address import DEFAULT_PROJECT, POSTMASTER, USER, local_part, split_local_part
from envelope.message import Draft
from envelope.ports import NEVER, Transaction
from envelope.priority import Priority
from meshpost.text import counted
from meshpost.units import show_duration, show_time, show_usd
from scheduler.config.budget_spec import BudgetSpec
from scheduler.context import Context
from scheduler.ports import TICK
from scheduler.state import agents, budgets, projects, usage
from scheduler.state.budgets import Standing
from scheduler.state.projects import Plans
from scheduler.state.usage import Scope, Used


def spent_until(budget: BudgetSpec, newest_first: Iterable[tuple[float, Used]]) -> float | None:
    """When so much will have left the period that there is room again. No I/O."""
    tokens, usd = 0, 0.0
    for at, used in newest_first:
        tokens, usd = tokens + used.tokens, usd + used.usd
        if budget.is_spent_by(tokens, usd):
            return at + budget.per
    return None


def budget_of(db: Connection, plans: Plans, scope: Scope, name: str) -> BudgetSpec | None:
    if scope == "agent":
        spec = plans.agent(db, name)
        return spec.budget if spec else None
    project = projects.get(db, name)
    return plans.of(db, project).spec.budget if project else None


def charge(tx: Transaction, context: Context, activation: str, agent: str, used: Used) -> None:
    usage.count(tx, activation, agent, used)
    _check(tx, context, "agent", agent)
    _check(tx, context, "project", split_local_part(agent)[0])


def check_project(tx: Transaction, context: Context, name: str) -> None:
    """Its file has been loaded, or it has been removed."""
    project = projects.get(tx.db, name)
    roster = context.plans.of(tx.db, project).roster if project else {}
    known = {each.name for each in budgets.in_project(tx.db, name) if each.scope == "agent"}
    _check(tx, context, "project", name)
    for agent in sorted(known | {local_part(name, n) for n, s in roster.items() if s.budget}):
        _check(tx, context, "agent", agent)


def check_due(tx: Transaction, context: Context) -> float:
    """Returns when the next one has room again."""
    if not (spent := budgets.spent(tx.db)):
        return NEVER
    for each in spent:
        if not each.checked_at <= tx.now < (each.spent_until or 0):
            _check(tx, context, each.scope, each.name)
    return min((each.spent_until or NEVER for each in budgets.spent(tx.db)), default=NEVER)


def _check(tx: Transaction, context: Context, scope: Scope, name: str) -> None:
    old, budget = budgets.get(tx.db, scope, name), budget_of(tx.db, context.plans, scope, name)
    until = None
    if budget:
        project = name if scope == "project" else split_local_part(name)[0]
        new = Standing(scope, name, project, str(budget), tx.now)
        if old and old.terms == new.terms:
            new = old._replace(checked_at=tx.now)
        until = _settle(tx, context, budget, new)
    elif old:
        budgets.delete(tx, scope, name)
    if bool(until) != bool(old and old.spent_until):
        tx.log("budget.spent" if until else "budget.freed", subject=name, scope=scope)
        members = agents.in_project(tx.db, name) if scope == "project" else []
        for address in [name] if scope == "agent" else [each.address for each in members]:
            agents.mark_due(tx, address)
    if until != (old and old.spent_until):
        tx.touch(TICK)


def _settle(tx: Transaction, context: Context, budget: BudgetSpec, old: Standing) -> float | None:
    usage.bring_back_from_future(tx)
    period = (tx.db, old.scope, old.name, tx.now - budget.per)
    used, until = usage.of(*period), None
    if budget.is_spent_by(used.tokens, used.usd):
        until = spent_until(budget, usage.newest_first(*period))
    # Rounding can leave a row in the period at the very moment that it is due to go.
    new = old._replace(spent_until=until if until and until > tx.now else None)
    # Room comes back a little at a time, and a busy agent uses it at once. That is one spell.
    was_told = old.told_at is not None and old.told_at <= tx.now < old.told_at + budget.per
    if new.spent_until and not old.spent_until and not was_told:
        new = new._replace(told_at=tx.now)
        _tell(tx, context, new, _word_of_spell(new, budget, used))
    if budget.usd and used.unpriced and not old.told_of_prices:
        new = new._replace(told_of_prices=True)
        _tell(tx, context, new, _word_of_prices(budget, used))
    budgets.put(tx, new)
    return new.spent_until


def _word_of_spell(standing: Standing, budget: BudgetSpec, used: Used) -> str:
    load = "reload" if standing.project == DEFAULT_PROJECT else "project add FILE"
    return (
        f"is spent: {counted(used.tokens, 'token')} in the last {show_duration(budget.per)}, "
        f"costing {show_usd(used.known_usd, used.unpriced)}. No activation starts until "
        f"{show_time(standing.spent_until or 0)}, and mail waits. To go on sooner, raise it and "
        f"run `meshpost {load}`."
    )


def _word_of_prices(budget: BudgetSpec, used: Used) -> str:
    some = counted(used.unpriced, "token")
    advice = "Only `tokens` limits them." if budget.tokens else "To limit them, add `tokens` to it."
    return f"cannot count the dollars of {some}, whose price is unknown. {advice}"


def _tell(tx: Transaction, context: Context, standing: Standing, news: str) -> None:
    body = f"T{standing.title[1:]}, {standing.terms}, {news}"
    until = standing.spent_until and show_time(standing.spent_until)
    data = json.dumps({"budget": standing.name, "scope": standing.scope, "until": until})
    context.mailer.notify(tx, Draft(POSTMASTER, USER, body, Priority.P2, data=data, automatic=True))
