"""Tables, atomic writes and the folders that crossface keeps for a user."""

# What Pillow may open. It knows more, but some of those run other programs. The quickest to load
# come first.
IMAGE_FORMATS = ("JPEG", "PNG", "BMP", "PPM", "GIF", "TIFF", "WEBP", "JPEG2000", "AVIF")
VIDEO_SUFFIXES = frozenset(
    """264 265 3g2 3gp asf avi dav flv h264 h265 hevc m2ts m4v mjpeg mkv mov mp4 mpeg mpg mts mxf
    ogv ts vob webm wmv y4m""".split()  # noqa: SIM905
)
