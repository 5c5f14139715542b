"""Train on two folders of unlabelled faces, test on new people, and draw the README's picture.

The faces are drawn, so the figures say nothing about real ones. Uses the default networks, which
are downloaded on first use. Writes two_folders.jpg.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from crossface import Matcher
from crossface.datasets import make_faces

N_TRAIN, N_TEST = 50, 20
INK, FAINT, PANEL, GREEN, RED = "#1f2328", "#59636e", "#eef1f4", "#1a7f37", "#b42318"


def faces(n_subjects, view, seed):
    """Each seed gives other people."""
    return [Image.fromarray(each.image) for each in make_faces(n_subjects, view, seed=seed).samples]


folders = {"photos": faces(N_TRAIN, "photo", 1), "sketches": faces(N_TRAIN, "sketch", 2)}
with TemporaryDirectory() as root:
    for name, images in folders.items():
        Path(root, name).mkdir()
        for number, image in enumerate(images):
            image.save(Path(root, name, f"{number}.png"))
    matcher = Matcher(unpaired=True).fit([Path(root, name) for name in folders])

sketches, photos = faces(N_TEST, "sketch", 3), faces(N_TEST, "photo", 3)
totals = []
for name, each in {"Untrained": Matcher(), "Trained": matcher}.items():
    matches = each.compare(sketches, photos) >= each.threshold(fmr=1e-3)
    true, false = np.trace(matches), matches.sum() - np.trace(matches)
    n_false = N_TEST * (N_TEST - 1)
    totals.append(f"{name}: matches {true} of {N_TEST} true pairs, {false} of {n_false} false")
print(*totals, sep="\n")

page = Image.new("RGB", (1600, 480), "white")
pen = ImageDraw.Draw(page)


def write(x, y, text, size=24, colour=FAINT, anchor="la"):
    pen.text((x, y), text, colour, ImageFont.load_default(size), anchor)


def paste(image, x, y):
    page.paste(image.resize((112, 140), Image.Resampling.LANCZOS), (x, y))


write(10, 8, "In: two folders, no labels", 34, INK)
for row, (name, images) in enumerate(folders.items()):
    top = 66 + 170 * row
    pen.rounded_rectangle((10, top, 650, top + 160), 12, PANEL)
    write(26, top + 48, f"{name}/", 28, INK)
    write(26, top + 86, f"{len(images)} files")
    for column, image in enumerate(images[:4]):
        paste(image, 172 + 118 * column, top + 10)
write(10, 410, "Nobody is in both folders.")
write(10, 442, "Every face is drawn by a program.")

pen.line((690, 231, 890, 231), INK, 6)
pen.polygon((886, 215, 918, 231, 886, 247), INK)
write(800, 190, "crossface train", 28, INK, "mm")
write(800, 272, "--unpaired", 28, INK, "mm")

write(950, 8, "Out: a matcher for new people", 34, INK)
for row, photo in enumerate(photos[:2]):
    top, decision = 66 + 170 * row, matcher.verify(sketches[0], photo)
    pen.rounded_rectangle((950, top, 1590, top + 160), 12, PANEL)
    paste(sketches[0], 962, top + 10)
    paste(photo, 1080, top + 10)
    write(1216, top + 18, "Two people" if row else "One person")
    write(1216, top + 56, *(("Match", 40, GREEN) if decision else ("No match", 40, RED)))
    write(1216, top + 114, f"Score {decision.score:.2f}, threshold {decision.threshold:.2f}")
for row, line in enumerate(totals):
    write(950, 410 + 32 * row, line)
page.save("two_folders.jpg", quality=85, optimize=True, subsampling=0)
