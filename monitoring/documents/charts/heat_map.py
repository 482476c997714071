"""A heat map of hospitals by month. Categories differ in shape as well as in colour."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from monitoring.documents.charts.plot import (
    CHARACTER_WIDTH,
    render_svg_root,
    render_text,
    truncate_text,
)
from monitoring.documents.charts.theme import BLUE, MUTED_COLOUR, TEXT_COLOUR, VERMILION
from monitoring.domain.months import Month, get_first_day

WIDTH, ROW_HEIGHT, TOP_MARGIN = 920, 16, 52
UPPERCASE_EXTRA_WIDTH = 2.5  # in pixels, added to CHARACTER_WIDTH
# Maps each category to (colour, SVG path from the cell's centre, path attributes).
CELL_STYLES = {
    "Far above": (VERMILION, "m0-5 6 10h-12z", 'fill="#fff"'),
    "Above": ("#f8d3b8", "m0-4 4 7h-8z", 'fill="#8a3c00"'),
    "Within chance": ("#e6eaee", "", ""),
    "Below": ("#c5e0f1", "m0 4 4-7h-8z", f'fill="{BLUE}"'),
    "Missing or thin": (TEXT_COLOUR, "m-4-4 8 8m0-8-8 8", 'stroke="#fff" stroke-width="1.6"'),
    "Outcomes missing": ("#fdf2d9", "m-4-4h8v8h-8z", f'fill="none" stroke="{TEXT_COLOUR}"'),
    "Pending": ("#fff", "m-3 0h6", f'stroke="{MUTED_COLOUR}" stroke-width="1.5"'),
}
FAR_BELOW_STYLE = (BLUE, "m0 5 6-10h-12z", 'fill="#fff"')


def render_heat_map(
    rows: Sequence[tuple[str, Mapping[Month, str]]],
    first_month: Month,
    last_month: Month,
    description: str,
    styles: Mapping[str, tuple[str, str, str]] = CELL_STYLES,
) -> str:
    """Render `rows`, each a (name, mapping from month to a key of `styles`), as SVG."""
    names = [truncate_text(name, 28) for name, _ in rows]
    left_margin = 12 + round(
        max(
            CHARACTER_WIDTH * len(name) + UPPERCASE_EXTRA_WIDTH * sum(map(str.isupper, name))
            for name in names
        )
    )
    cell_width = min((WIDTH - left_margin) // (last_month - first_month + 1), 48)
    centres: dict[str, list[str]] = defaultdict(list)
    elements = []
    for index, (name, (_, cells)) in enumerate(zip(names, rows, strict=True)):
        y = TOP_MARGIN + ROW_HEIGHT * index + ROW_HEIGHT // 2
        elements.append(render_text(left_margin - 8, y + 4, name, "end"))
        for month, category in cells.items():
            centres[category].append(
                f"M{left_margin + (month - first_month) * cell_width + cell_width // 2} {y}"
            )
    for month in range(first_month, last_month + 1):
        if (
            month % (6 if cell_width < 24 else 3) == 0
            and left_margin + (month - first_month) * cell_width < WIDTH - 56
        ):
            elements.append(
                render_text(
                    left_margin + (month - first_month) * cell_width,
                    TOP_MARGIN - 6,
                    f"{get_first_day(month):%b %Y}",
                )
            )
    x = 0
    for category, (colour, shape, style) in styles.items():
        move_commands = [f"M{x + cell_width // 2} 12", *centres[category]]
        elements.append(render_text(x + cell_width + 4, 16, category))
        x += cell_width + 24 + round(5.8 * len(category))
        # A cell is a thick stroke, which takes a third of the bytes of a rectangle.
        elements.append(
            "<path "
            f'd="{"".join(f"{move_command}v{ROW_HEIGHT - 2}" for move_command in move_commands)}" '
            f'stroke="{colour}" '
            f'stroke-width="{cell_width - 2}" transform="translate(0 {1 - ROW_HEIGHT // 2})"/>'
        )
        if shape:
            elements.append(
                f'<path d="{"".join(move_command + shape for move_command in move_commands)}" '
                f"{style}/>"
            )
    return render_svg_root(
        max(WIDTH, x), TOP_MARGIN + ROW_HEIGHT * len(rows) + 4, elements, description
    )
