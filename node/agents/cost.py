"""What a runner reports that its model has used, and the price of that."""

from contextlib import suppress
from operator import add, sub
from threading import Thread
from typing import NamedTuple

SHORT_REQUEST = 100_000  # Tokens. Some models charge more for each token of a longer one.


class Cost(NamedTuple):
    input: int = 0  # Tokens, with those of the cache.
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    usd: float = 0
    priced: int = 0  # The tokens that `usd` pays for. The price of the others is unknown.

    @property
    def tokens(self) -> int:
        return self.input + self.output

    def plus(self, other: "Cost") -> "Cost":
        return Cost._make(map(add, self, other))

    def beyond(self, other: "Cost") -> "Cost":
        return Cost._make(max(each, 0) for each in map(sub, self, other))

    def at(self, usd: float) -> "Cost":
        return self._replace(usd=usd, priced=self.tokens)

    def for_step(self) -> dict[str, float | None]:
        """As the arguments of the operation `step`."""
        if not any(self):
            return {}
        return {
            "inputTokens": self.input,
            "outputTokens": self.output,
            "cacheReadTokens": self.cache_read,
            "cacheWriteTokens": self.cache_write,
            "usd": self.usd if self.priced or self.usd else None,
            "unpricedTokens": max(self.tokens - self.priced, 0),
        }


def load_prices_meanwhile() -> None:
    """So that the end of a turn, which may have only its grace time, does not wait for them."""
    Thread(target=priced, args=(Cost(1), "any")).start()


def priced(used: Cost, model: str | None, url: str | None = None, *, is_sum: bool = False) -> Cost:
    """At the list price that came with genai-prices, if it has one. Nothing is fetched.

    A sum of requests is priced as short ones, since their lengths are not known.
    """
    if not (model and used.tokens):
        return used
    from genai_prices import Usage, calc_price  # It takes most of a second.

    parts = used.input // SHORT_REQUEST + 1 if is_sum else 1
    usage = Usage(
        input_tokens=used.input // parts,
        output_tokens=used.output // parts,
        cache_read_tokens=used.cache_read // parts,
        cache_write_tokens=used.cache_write // parts,
    )
    # A reseller's own price, or else the maker's.
    for seller in (url, None) if url else (None,):
        with suppress(LookupError, ValueError):
            one = calc_price(usage, model, provider_api_url=seller)
            return used.at(float(one.total_price) * parts)
    return used
