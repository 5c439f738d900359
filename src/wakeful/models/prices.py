"""Prices and context windows, from the offline data of genai-prices.

Loading that data takes a tenth of a second, so it waits until a figure is asked for.
"""

from __future__ import annotations

from datetime import UTC, datetime
from functools import cache, cached_property
from typing import TYPE_CHECKING

from wakeful.core.messages import Usage
from wakeful.models.base import Model, Price

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo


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
        """Some vendors charge more for a long prompt, or by the hour of the day."""
        if self._given_price:
            return self._given_price
        listed = _look_up(*self._listing)
        return _price(listed, input_tokens, datetime.now(UTC)) if listed else None


@cache
def _look_up(catalogue: str | None, model: str) -> ModelInfo | None:
    if catalogue is None:
        return None
    from genai_prices.data_snapshot import get_snapshot

    try:
        return get_snapshot().find_provider_model(model, None, catalogue, None)[1]
    except LookupError:
        return None


def _price(listed: ModelInfo, input_tokens: int, when: datetime) -> Price | None:
    from genai_prices.types import TieredPrices

    rates = listed.get_prices(when)

    def rate(unit: str) -> float | None:
        value = getattr(rates, f"{unit}_mtok")
        if isinstance(value, TieredPrices):
            reached = [tier.price for tier in value.tiers if input_tokens > tier.start]
            value = reached[-1] if reached else value.base
        return None if value is None else float(value)

    taken, given = rate("input"), rate("output")
    if taken is None or given is None:
        return None
    return Price(taken, given, rate("cache_read"), rate("cache_write"))
