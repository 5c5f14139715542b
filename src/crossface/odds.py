"""Format small rates and likelihood ratios as text."""

_SMALLEST_SHOWN = 1e-9


def one_in(rate: float) -> str:
    """Such as "1 in 12,000", to two digits. No data support a rate under one in a billion."""
    if rate < _SMALLEST_SHOWN:
        return "under 1 in a billion"
    return f"1 in {float(f'{1 / rate:.2g}'):,.10g}"


def ratio_text(ratio: float | None) -> str:
    """A likelihood ratio to two digits, such as "1,200" or "0.013"; or "" for none."""
    return "" if ratio is None else f"{float(f'{ratio:.2g}'):,.10g}"
