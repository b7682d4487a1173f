"""Draws the times of one benchmark as horizontal bars in SVG."""

from html import escape

from timing import Timing

LABELS, WIDTH, ROW = 250, 720, 46


def draw(title: str, timings: dict[str, Timing]) -> str:
    scale = (WIDTH - LABELS - 100) / max(max(timing.seconds, timing.cpu) for timing in timings.values())
    height = 50 + ROW * len(timings)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="sans-serif">',
        f'<rect width="{WIDTH}" height="{height}" fill="white"/>',
        f'<text x="12" y="24" font-size="15" font-weight="bold">{escape(title)}</text>',
    ]
    for index, (name, timing) in enumerate(timings.items()):
        top = 44 + ROW * index
        parts.append(f'<text x="{LABELS - 10}" y="{top + 21}" font-size="13" text-anchor="end">{escape(name)}</text>')
        for y, value, colour, unit in (
            (top, timing.seconds, "#2b6cb0", "wall"),
            (top + 17, timing.cpu, "#a0aec0", "CPU"),
        ):
            length = value * scale
            parts.append(f'<rect x="{LABELS}" y="{y}" width="{length:.0f}" height="15" fill="{colour}"/>')
            parts.append(f'<text x="{LABELS + length + 6:.0f}" y="{y + 12}" font-size="12">{value:.2f} s {unit}</text>')
    return "\n".join([*parts, "</svg>\n"])
