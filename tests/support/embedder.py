"""An embedder for tests that needs no model."""

import re
import zlib

import numpy as np


class WordEmbedder:
    """A hashed bag of words: texts are as near as the words that they share."""

    def __init__(self, name="words", dimensions=256):
        self.name = name
        self.dimensions = dimensions

    async def embed(self, texts):
        rows = np.zeros((len(texts), self.dimensions), dtype=np.float32)
        for row, text in zip(rows, texts, strict=True):
            for word in re.findall(r"\w+", text.lower()) or [""]:
                # The name is hashed too, so that two embedders of one size disagree.
                row[zlib.crc32(f"{self.name} {word}".encode()) % self.dimensions] += 1
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)

    async def close(self):
        pass
