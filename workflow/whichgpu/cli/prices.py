"""`whichgpu prices`."""

import datetime
from pathlib import Path
from typing import Annotated

import typer

from whichgpu.cli.options import ConfigFile, Json
from whichgpu.cli.output import print_json, print_table, warn


def prices(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Our own CSV, or a SkyPilot catalogue file.")],
    config_file: ConfigFile = None,
    as_json: Json = False,
) -> None:
    """Show a price list as it was understood."""
    from whichgpu.analysis.prices import read_prices
    from whichgpu.config_file import load_config
    from whichgpu.machine.catalogue import load_catalogue

    config = load_config(config_file)
    found = read_prices(file, load_catalogue(config.catalogue), config.prices.currency)
    warn(found.notes)
    today = datetime.date.today()
    offers = [(offer, offer.is_old(today, config.prices.old_after_days)) for offer in found.offers]
    if as_json:
        print_json(
            [{k: v for k, v in vars(offer).items() if k != "where"} | {"old": old} for offer, old in offers]
        )
        return
    print_table(
        ["Provider", "GPU", ">GPUs", ">An hour", ">A GPU-hour", ">Spot", "Currency", "Date"],
        (
            [
                offer.provider,
                offer.gpu,
                str(offer.gpus),
                _amount(offer.price_per_hour),
                _amount(offer.price_per_hour and offer.price_per_hour / offer.gpus),
                _amount(offer.spot_price_per_hour),
                offer.currency,
                f"{offer.date}{' (old)' * old}" if offer.date else "undated",
            ]
            for offer, old in offers
        ),
    )


def _amount(value: float | None) -> str:
    """Two decimals, and up to four where the price has them."""
    return "" if value is None else f"{value:.4f}".removesuffix("0").removesuffix("0")
