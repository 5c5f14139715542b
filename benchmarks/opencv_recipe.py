"""The peer: OpenCV's own YuNet and SFace. As a script, it verifies a pair from cold."""

import sys

import cv2


class Recipe:
    def __init__(self, yunet, sface):
        self.detector = cv2.FaceDetectorYN.create(yunet, "", (320, 320))
        self.recognizer = cv2.FaceRecognizerSF.create(sface, "")

    def faces(self, image):
        self.detector.setInputSize(image.shape[1::-1])
        return self.detector.detect(image)[1]

    def embed(self, path):
        """The tutorial's steps. A large image is searched at 640 px, which is kinder to it."""
        image = cv2.imread(str(path))
        zoom = min(640 / max(image.shape), 1)
        faces = self.faces(cv2.resize(image, None, fx=zoom, fy=zoom) if zoom < 1 else image)
        if faces is None:
            return None
        return self.recognizer.feature(self.recognizer.alignCrop(image, faces[0] / zoom)).ravel()


if __name__ == "__main__":
    recipe = Recipe(*sys.argv[1:3])
    print(recipe.recognizer.match(*(recipe.embed(path)[None] for path in sys.argv[3:5])))
