"""Tables, atomic writes and the folders that crossface keeps for a user."""

# The formats that Pillow may open, with the quickest plugins first. Some of its other formats run
# external programs.
IMAGE_FORMATS = ("JPEG", "PNG", "BMP", "PPM", "GIF", "TIFF", "WEBP", "JPEG2000", "AVIF")
VIDEO_SUFFIXES = frozenset(
    """264 265 3g2 3gp asf avi dav flv h264 h265 hevc m2ts m4v mjpeg mkv mov mp4 mpeg mpg mts mxf
    ogv ts vob webm wmv y4m""".split()  # noqa: SIM905
)
