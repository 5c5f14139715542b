"""Tables, atomic writes and the folders that crossface keeps for a user."""

# What Pillow may open. It knows more, but some of those run other programs. The quickest to load
# come first.
IMAGE_FORMATS = ("JPEG", "PNG", "BMP", "PPM", "GIF", "TIFF", "WEBP", "JPEG2000", "AVIF")
