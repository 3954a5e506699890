"""The results, as a Markdown table."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    case: str
    target: str
    measured: str
    met: bool
    beside: str = ""  # what the same run measured for comparison


def at_most(
    case: str, limit: float, value: float, unit: str = "", digits: int = 0, beside: str = ""
) -> Row:
    target, measured = f"≤ {limit:g} {unit}", f"{value:.{digits}f} {unit}"
    return Row(case, target.strip(), measured.strip(), value <= limit, beside)


def render(rows: list[Row]) -> str:
    cells = [("case", "target", "measured", "result", "in the same run")]
    cells += [(r.case, r.target, r.measured, "met" if r.met else "MISSED", r.beside) for r in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = [" | ".join(map(str.ljust, line, widths)) for line in cells]
    lines.insert(1, " | ".join("-" * width for width in widths))
    return "\n".join(f"| {line} |" for line in lines)
