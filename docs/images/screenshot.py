"""Draws the output of `tmux capture-pane -p -e -N` as a PNG: screenshot.py FILE.png [--light] < capture"""

import argparse
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace

from PIL import Image, ImageDraw, ImageFont

Colour = tuple[int, int, int]

CELL_WIDTH, CELL_HEIGHT, FONT_SIZE, MARGIN = 12, 24, 20, 12
BRAILLE = 0x2800
BRAILLE_DOTS = [(0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (1, 2), (0, 3), (1, 3)]
LIGHT, DARK = (250, 250, 250), (22, 24, 29)


@dataclass(frozen=True)
class Style:
    ink: Colour | None = None
    paper: Colour | None = None
    flags: frozenset[int] = frozenset()  # the codes for bold (1), dim (2), underlined (4) and reversed (7)


def terminal_colour(index: int) -> Colour:
    if index >= 232:
        grey = 8 + 10 * (index - 232)
        return grey, grey, grey
    levels = [0, 95, 135, 175, 215, 255]
    index -= 16
    return levels[index // 36], levels[index // 6 % 6], levels[index % 6]


def apply_codes(style: Style, codes: list[int]) -> Style:
    while codes:
        code = codes.pop(0)
        if code in (38, 48):
            colour, codes = terminal_colour(codes[1]), codes[2:]
            style = replace(style, ink=colour) if code == 38 else replace(style, paper=colour)
        elif code in (39, 49):
            style = replace(style, ink=None) if code == 39 else replace(style, paper=None)
        else:
            style = replace(style, flags=style.flags | {code}) if code else Style()
    return style


def read_cells(capture: str) -> Iterator[tuple[int, int, str, Style]]:
    style = Style()
    for row, line in enumerate(capture.splitlines()):
        column = 0
        for codes, glyph in re.findall(r"\x1b\[([0-9;]*)m|(.)", line):
            if glyph:
                yield column, row, glyph, style
                column += 1
            else:
                style = apply_codes(style, [int(code or 0) for code in codes.split(";")])


def draw_screen(capture: str, background: Colour, foreground: Colour) -> Image.Image:
    cells = list(read_cells(capture))
    columns, rows = 1 + max(cell[0] for cell in cells), 1 + max(cell[1] for cell in cells)
    image = Image.new("RGB", (columns * CELL_WIDTH + 2 * MARGIN, rows * CELL_HEIGHT + 2 * MARGIN), background)
    draw = ImageDraw.Draw(image)
    fonts = [ImageFont.truetype(f"DejaVuSansMono{weight}.ttf", FONT_SIZE) for weight in ("", "-Bold")]
    for column, row, glyph, style in cells:
        x, y = MARGIN + column * CELL_WIDTH, MARGIN + row * CELL_HEIGHT
        ink, paper = style.ink or ((128, 128, 128) if 2 in style.flags else foreground), style.paper or background
        if 7 in style.flags:
            ink, paper = paper, ink
        draw.rectangle((x, y, x + CELL_WIDTH - 1, y + CELL_HEIGHT - 1), ink if glyph == "█" else paper)
        if ord(glyph) >> 8 == BRAILLE >> 8:  # the font has no braille
            for bit, (across, down) in enumerate(BRAILLE_DOTS):
                if ord(glyph) >> bit & 1:
                    left, top = x + 1 + across * CELL_WIDTH // 2, y + 1 + down * CELL_HEIGHT // 4
                    draw.ellipse((left, top, left + 3, top + 3), ink)
        elif glyph != "█":
            draw.text((x, y), glyph, ink, fonts[1 in style.flags])
        if 4 in style.flags:
            draw.line((x, y + CELL_HEIGHT - 2, x + CELL_WIDTH, y + CELL_HEIGHT - 2), ink)
    return image


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path")
    parser.add_argument("--light", action="store_true")
    arguments = parser.parse_args()
    background, foreground = (LIGHT, DARK) if arguments.light else (DARK, (220, 222, 226))
    image = draw_screen(sys.stdin.buffer.read().decode(), background, foreground)
    image.quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(arguments.path, optimize=True)


if __name__ == "__main__":
    main()
