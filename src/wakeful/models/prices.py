"""Prices and context windows, from the offline data of genai-prices.

Loading that data takes a tenth of a second, so it waits until a figure is asked for.
"""

from __future__ import annotations

import time
from datetime import UTC, datetime
from functools import cache, cached_property, lru_cache
from typing import TYPE_CHECKING

from wakeful.core.messages import Usage
from wakeful.models.base import Model, Price

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice

_UNITS = ("input", "output", "cache_read", "cache_write")


class ListedModel(Model):
    """A model whose price and window are looked up, unless they are given."""

    def __init__(
        self,
        catalogue: str | None,
        model: str,
        *,
        price: Price | None,
        context_window: int | None,
        default_window: int,
    ) -> None:
        self._listing = (catalogue, model)
        self._given_price = price
        self._given_window = context_window
        self._default_window = default_window

    @cached_property
    def context_window(self) -> int:  # type: ignore[override]
        if self._given_window:
            return self._given_window
        listed = _look_up(*self._listing)
        return (listed.context_window if listed else None) or self._default_window

    @cached_property
    def price(self) -> Price | None:  # type: ignore[override]
        return self._price_now(input_tokens=0)

    def cost(self, usage: Usage) -> float | None:
        price = self._price_now(usage.input_tokens)
        return price.cost(usage) if price else None

    def _price_now(self, input_tokens: int) -> Price | None:
        """Return the price for a prompt of this size. It can also vary with the time of day."""
        if self._given_price:
            return self._given_price
        rates = _rates(*self._listing, int(time.time() // 60))
        return next((price for start, price in rates if input_tokens > start), None)


@cache
def _look_up(catalogue: str | None, model: str) -> ModelInfo | None:
    if catalogue is None:
        return None
    from genai_prices.data_snapshot import get_snapshot

    try:
        return get_snapshot().find_provider_model(model, None, catalogue, None)[1]
    except LookupError:
        return None


@lru_cache(maxsize=256)
def _rates(catalogue: str | None, model: str, minute: int) -> list[tuple[int, Price | None]]:
    """Return the price of a prompt longer than each size, longest first."""
    from genai_prices.types import TieredPrices

    if (listed := _look_up(catalogue, model)) is None:
        return []
    rates = listed.get_prices(datetime.fromtimestamp(minute * 60, UTC))
    units = (getattr(rates, f"{unit}_mtok") for unit in _UNITS)
    starts = {t.start for each in units if isinstance(each, TieredPrices) for t in each.tiers}
    return [(start, _price(rates, start + 1)) for start in sorted({-1, *starts}, reverse=True)]


def _price(rates: ModelPrice, input_tokens: int) -> Price | None:
    from genai_prices.types import TieredPrices

    def rate(unit: str) -> float | None:
        value = getattr(rates, f"{unit}_mtok")
        if isinstance(value, TieredPrices):
            reached = [tier.price for tier in value.tiers if input_tokens > tier.start]
            value = reached[-1] if reached else value.base
        return None if value is None else float(value)

    taken, given, *cached = map(rate, _UNITS)
    return None if taken is None or given is None else Price(taken, given, *cached)
