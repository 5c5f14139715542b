from tests.gallery.conftest import gallery, world

__all__ = ["gallery", "world"]
