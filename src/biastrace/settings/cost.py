"""The `cost` section."""

from biastrace.settings.base import Amount, Section


class Cost(Section):
    """The defaults are those of Attanasio et al.: a 300 W card, and their electricity."""

    kilowatts: Amount = 0.3
    """The power of one job."""
    kg_per_kwh: Amount = 0.432
    """The electricity's CO₂."""
