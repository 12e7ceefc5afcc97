"""`budget:` on an agent or a project: the most that it may use in any period of some length."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from meshpost.text import counted
from meshpost.units import DAY, show_duration, show_usd
from scheduler.config.section import Fault, Section
from scheduler.config.values import Count, Duration, from_text

LONGEST_PERIOD = 92 * DAY


def _period(seconds: float) -> float:
    if seconds > LONGEST_PERIOD:
        raise Fault(f"Usage is not kept so long. Use at most {show_duration(LONGEST_PERIOD)}.")
    return seconds


_Dollars = Annotated[float, Field(gt=0), from_text(lambda typed: typed.strip().removeprefix("$"))]


class BudgetSpec(Section):
    needs_value = frozenset({"tokens", "usd"})

    tokens: Count | None = None
    usd: _Dollars | None = None
    per: Annotated[Duration, AfterValidator(_period)] = DAY

    @model_validator(mode="after")
    def _has_a_limit(self) -> Self:
        if self.tokens is None and self.usd is None:
            raise Fault("It limits nothing. Give it tokens, usd or both, as in {usd: 20, per: 1d}.")
        return self

    def is_spent_by(self, tokens: int, usd: float) -> bool:
        return bool(
            (self.tokens and tokens >= self.tokens) or (self.usd and round(usd, 8) >= self.usd)
        )

    def __str__(self) -> str:
        limits = (self.tokens and counted(self.tokens, "token"), self.usd and show_usd(self.usd))
        return f"{' or '.join(str(each) for each in limits if each)} per {show_duration(self.per)}"
