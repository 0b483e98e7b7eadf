"""The main face: found by YuNet, followed across frames, then encoded by DINOv2."""

import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import batched

import cv2
import numpy as np
import torch
from torch import Tensor

from tenor.extractors import pretrained
from tenor.extractors.decoding import Clip
from tenor.extractors.sight import encoders
from tenor.extractors.sight.picture import PictureExtractor
from tenor.extractors.sight.reel import Reel

_YUNET = (
    "opencv/face_detection_yunet",
    "face_detection_yunet_2023mar.onnx",
    "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4",
)
_SEARCH_SIDE, _BORDER = 320, 32
_FRAMES_PER_CHOICE = 60
_MOSTLY = 0.75
# The framing and size of FER2013's faces, so that what is learned on them carries over to video.
_CROP_SIDE, _CROP_SCALE = 48, 1.12
_BANDS = ((2, 4), (4, 5), (5, 6), (6, 7))  # rows of the 8 × 8 patches


@dataclass(frozen=True)
class Face:
    centre: np.ndarray
    size: float
    crop: np.ndarray


def follow_main_face(frames: list[list[Face]]) -> list[Face]:
    """At most one face per frame.

    Faces are linked into tracks by position, and the track with the most face area wins. Another track
    counts only if it is never seen beside a better one, as after a cut, so a bystander never stands in.
    """
    tracks: list[dict[int, Face]] = []
    for index, faces in enumerate(frames):
        for face in sorted(faces, key=lambda face: -face.size):
            free = [(track, track[max(track)]) for track in tracks if index not in track]
            gaps = [(np.linalg.norm(last.centre - face.centre) / min(last.size, face.size), t) for t, last in free]
            gap, track = min(gaps, key=lambda pair: pair[0], default=(np.inf, {}))
            if gap > 1:
                tracks.append(track := {})
            track[index] = face
    chosen: dict[int, Face] = {}
    for track in sorted(tracks, key=lambda track: -sum(face.size**2 for face in track.values())):
        if chosen.keys().isdisjoint(track):
            chosen |= track
    return [chosen[index] for index in sorted(chosen)]


def lone_faces(frames: list[list[Face]]) -> list[Face]:
    """The faces that are alone in view; none if company is common, since the other face was then only missed."""
    seen = [faces for faces in frames if faces]
    alone = [faces[0] for faces in seen if len(faces) == 1]
    return alone if len(alone) >= _MOSTLY * len(seen) else []


class _Detectors(threading.local):
    """A YuNet for each thread, since it keeps the size of its input."""

    def __init__(self, network: np.ndarray) -> None:
        cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)
        self._own = cv2.FaceDetectorYN.create("onnx", network, network[:0], (_SEARCH_SIDE, _SEARCH_SIDE), 0.7)

    def detect(self, picture: np.ndarray) -> np.ndarray | None:
        self._own.setInputSize(picture.shape[1::-1])
        return self._own.detect(picture)[1]


class FaceExtractor(PictureExtractor):
    batch_size, reads_on = 8, True

    def _embed(self, pixels: Tensor) -> Tensor:
        """The mean patch of four bands down the middle of the face: eyes, nose, mouth and chin.

        An expression is a matter of where things are, which the class token and the overall mean lose.
        """
        # Crops are grey, so ImageNet's three channels share one scaling.
        encoder = encoders.load_dino(self._folder, self.device, self._side, self.fingerprint.options.get("layers"))
        patches = encoder((pixels - 0.45) / 0.226).unflatten(1, (8, 8))[:, :, 2:6]
        return torch.cat([patches[:, top:bottom].mean((1, 2)) for top, bottom in _BANDS], 1)

    @cached_property
    def _detectors(self) -> _Detectors:
        # As bytes, because on Windows OpenCV can't open a path with letters beyond ASCII.
        return _Detectors(np.fromfile(pretrained.single_file(*_YUNET), np.uint8))

    def find(self, frame: np.ndarray) -> list[Face]:
        scale = min(_SEARCH_SIDE / max(frame.shape[:2]), 3.5)
        shape = [max(round(side * scale), 1) for side in frame.shape[1::-1]]
        small = cv2.resize(frame, shape, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)
        # YuNet misses a face that fills the picture, unless it has some room around it.
        small = cv2.copyMakeBorder(
            cv2.cvtColor(small, cv2.COLOR_RGB2BGR), _BORDER, _BORDER, _BORDER, _BORDER, cv2.BORDER_CONSTANT
        )
        boxes = self._detectors.detect(small)
        grey = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)
        faces = []
        for box in [] if boxes is None else boxes:
            size, centre = float(np.sqrt(box[2] * box[3]) / scale), (box[:2] + box[2:4] / 2 - _BORDER) / scale
            side = int(np.clip(round(size * _CROP_SCALE), 1, min(grey.shape)))
            left, top = (centre - side / 2).round().clip(0, np.array(grey.shape[::-1]) - side).astype(int)
            crop = grey[top : top + side, left : left + side]
            faces.append(
                Face(centre, size, cv2.resize(crop, [min(side, _CROP_SIDE)] * 2, interpolation=cv2.INTER_AREA))
            )
        return faces

    @contextmanager
    def reading(self) -> Iterator[Callable[[Clip], Iterator[np.ndarray]]]:
        with closing(Reel()) as reel:
            yield partial(self._crops, reel)

    def read(self, clip: Clip) -> Iterator[np.ndarray]:
        with self.reading() as read:
            yield from read(clip)

    def _crops(self, reel: Reel, clip: Clip) -> Iterator[np.ndarray]:
        found = map(self.find, reel.frames(clip, min(self.fingerprint.options["per_second"], 30)))
        for frames in map(list, batched(found, _FRAMES_PER_CHOICE, strict=False)):
            faces = lone_faces(frames) if clip.lone_face else follow_main_face(frames)
            yield from (self._square(face.crop) for face in faces)
