"""Saving a figure small enough to commit."""

import io

from PIL import Image


def save(figure, path, dpi):
    buffer = io.BytesIO()
    figure.savefig(buffer, dpi=dpi)
    Image.open(buffer).convert("RGB").quantize(256).save(path, optimize=True)
