"""`python -m tests.benchmarks.chart` draws throughput.svg from the table of rates."""

import re
from pathlib import Path
from xml.sax.saxutils import escape

DOCS = Path(__file__).parents[2] / "docs/internals"
ROW = re.compile(r"^\| (\w[\w ]*) \| (.+) \| ([\d,]+) \|$", re.MULTILINE)
TITLE = "Messages of 1 KiB a second, producer to consumer"
WIDTH, LABELS, LONGEST, STEP = 720, 290, 360, 52


def draw(rows):
    most = max(rate for _, _, rate in rows)
    parts = [f'<text x="16" y="28" font-weight="600">{TITLE}</text>']
    for place, (name, path, rate) in enumerate(rows):
        top, length = 48 + place * STEP, round(rate / most * LONGEST)
        colour = "#2563eb" if name == "meshpost" else "#94a3b8"
        parts += [
            f'<text x="16" y="{top + 14}">{escape(name)}</text>',
            f'<text x="16" y="{top + 31}" font-size="12" fill="#475569">{escape(path)}</text>',
            f'<rect x="{LABELS}" y="{top + 2}" width="{length}" height="30" fill="{colour}"/>',
            f'<text x="{LABELS + length + 8}" y="{top + 22}">{rate:,}</text>',
        ]
    size = f'width="{WIDTH}" height="{56 + len(rows) * STEP}"'
    style = 'font-family="sans-serif" font-size="14" fill="#0f172a"'
    ground = f'<rect {size} rx="8" fill="#fff"/>'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}>', ground, *parts, "</svg>\n"]
    )


if __name__ == "__main__":
    section = (DOCS / "performance.md").read_text().split("## Throughput")[1].split("\n## ")[0]
    found = [(name, path, int(rate.replace(",", ""))) for name, path, rate in ROW.findall(section)]
    (DOCS / "throughput.svg").write_text(draw(found))
