"""The IEMOCAP release folder."""

import re
from pathlib import Path

import polars as pl

from tenor.data.readers.text_files import read_text
from tenor.data.store import Store
from tenor.system.errors import TenorError
from tenor.system.progress import log

# Surprise, "other" and turns without agreement have no polarity, and are left out.
_SCORES = {"hap": 1.0, "exc": 1.0, "neu": 0.0, "ang": -1.0, "sad": -1.0, "fru": -1.0, "fea": -1.0, "dis": -1.0}
_SPLITS = {"4": "valid", "5": "test"}
_TURN = re.compile(r"^\[(\d+\.?\d*) - (\d+\.?\d*)\]\s+(Ses0(\d)([FM])\w*_([FM])\d+)\s+(\w+)", re.MULTILINE)
_WORDS = re.compile(r"^(Ses\w+) \[[\d.-]+\]:[ \t]*(.*)$", re.MULTILINE)


def is_iemocap(folder: Path) -> bool:
    return any(folder.glob("Session[1-5]/dialog/EmoEvaluation"))


def _text_of(path: Path) -> str:
    return read_text(path) if path.exists() else ""


def read_iemocap(folder: Path) -> Store:
    rows, left_out = [], 0
    for path in sorted(folder.glob("Session[1-5]/dialog/EmoEvaluation/Ses*.txt")):
        dialog, session = path.stem, path.parents[2]
        words = dict(_WORDS.findall(_text_of(session / "dialog/transcriptions" / path.name)))
        video = session / f"dialog/avi/DivX/{dialog}.avi"
        sound = session / f"dialog/wav/{dialog}.wav"
        for start, end, turn, number, marked, speaker, emotion in _TURN.findall(_text_of(path)):
            left_out += emotion not in _SCORES
            if emotion in _SCORES:
                own_sound = session / f"sentences/wav/{dialog}/{turn}.wav"
                audio = own_sound if own_sound.exists() else sound
                rows.append(
                    {
                        "id": turn,
                        "text": words.get(turn, "").strip() or None,
                        "audio": str(audio) if audio.exists() else None,
                        "video": str(video) if video.exists() else None,
                        "start": float(start),
                        "end": float(end),
                        "label": _SCORES[emotion],
                        "split": _SPLITS.get(number, "train"),
                        "group": dialog,
                        "emotion": emotion,
                        "picture_half": "left" if marked == speaker else "right",
                        "audio_is_cut": own_sound.exists(),
                    }
                )
    if not rows:
        raise TenorError(f"{folder} looks like IEMOCAP, but its EmoEvaluation files hold no labelled turn.")
    log.info(
        "IEMOCAP's emotions are folded: happy and excited are positive, and angry, sad, frustrated, fearful and "
        "disgusted are negative. %d turns of surprise, of other emotions or without agreement are left out.",
        left_out,
    )
    return Store(pl.DataFrame(rows, infer_schema_length=None), {}, {}, (-1.0, 1.0), True)
