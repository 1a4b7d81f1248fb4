"""The head's artefact: a calibrated classifier on a task's embedding and its characters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from safetensors.numpy import load, save
from scipy import sparse

from seasoned.core.learning import Files
from seasoned.core.records import Case, Record
from seasoned.learners.calibration import Calibration, Signals
from seasoned.learners.ridge import Array, Features, Kernel, Ridge, Vocabulary
from seasoned.learners.selection import solve

KERNEL = Kernel(lexical=0.0, sharpness=2.0, ridge=0.1)
_LEXICAL_SHARES = (0.3, 0.6)
_JUDGED = 1000
_RANKED = 8
_NO_WORDS = sparse.csr_matrix((1, 0))

# Runs of characters need no word breaks, and survive misspellings.
_vocabulary = partial(Vocabulary, "char_wb", ngram_range=(3, 4))


class _Description(Record):
    labels: tuple[str, ...]
    cases: tuple[str | None, ...]
    """For each landmark, the id of its case. A label's name has none."""
    calibration: Calibration


class Guess(NamedTuple):
    labels: list[str]
    """The likeliest first."""
    confidence: float
    case: str | None
    """The nearest one that has the first label."""


@dataclass(frozen=True)
class Classifier:
    description: _Description
    vocabulary: Vocabulary
    ridge: Ridge
    landmark_classes: Array

    @classmethod
    def fit(
        cls, cases: Sequence[Case], names: Mapping[str, str], vectors: Array
    ) -> tuple[Self, list[bool]]:
        """`names` has each given label in words. `vectors` has a row for each case and then name.

        Also returns, for the newest cases, whether each is answered rightly when it is left out.
        """
        texts = [*(case.input for case in cases), *names.values()]
        answers = [*(case.answer for case in cases), *names]
        vocabulary, labels = _vocabulary(), tuple(dict.fromkeys(answers))
        numbers = {label: number for number, label in enumerate(labels)}
        classes = np.array([numbers[answer] for answer in answers])
        features = Features(vectors, vocabulary.learn(texts))
        solution = solve(features, classes, KERNEL, _LEXICAL_SHARES)
        judged, landmark_classes = np.arange(min(len(cases), _JUDGED)), classes[solution.landmarks]
        found = solution.scores_without(judged, features[judged])
        guesses = [_best(*row, landmark_classes) for row in zip(*found, strict=True)]
        right = [bool(guess == classes[row]) for row, (guess, _) in enumerate(guesses)]
        calibration = Calibration.of(
            [signals for _, signals in guesses], right, solution.weights[judged]
        )
        ids = tuple(cases[row].id if row < len(cases) else None for row in solution.landmarks)
        description = _Description(labels=labels, cases=ids, calibration=calibration)
        return cls(description, vocabulary, solution.model, landmark_classes), right

    def classify(self, text: str, vector: Array) -> Guess:
        words = self.vocabulary.read([text]) if self.ridge.kernel.lexical else _NO_WORDS
        features, known = Features(vector[None], words), self.description
        [scores], [similarity] = self.ridge.scores(features)
        best, signals = _best(scores, similarity, self.landmark_classes)
        nearest = np.where(self.landmark_classes == best, similarity, -1).argmax()
        labels = [known.labels[each] for each in np.argsort(-scores, kind="stable")[:_RANKED]]
        return Guess(labels, known.calibration.chance(signals), known.cases[nearest])

    def files(self) -> Files:
        own = {"counts": self.vocabulary.counts, "classes": self.landmark_classes}
        return {
            "head.json": self.description.model_dump_json().encode(),
            "head.safetensors": save(self.ridge.tensors() | own),
        }

    @classmethod
    def from_files(cls, files: Files) -> Self:
        tensors = load(files["head.safetensors"])
        return cls(
            _Description.model_validate_json(files["head.json"]),
            _vocabulary(tensors["counts"]),
            Ridge.from_tensors(tensors),
            tensors["classes"],
        )


def _best(scores: Array, similarity: Array, landmark_classes: Array) -> tuple[int, Signals]:
    best = int(scores.argmax())
    rival = np.delete(scores, best).max(initial=0)
    familiarity = similarity[landmark_classes == best].max(initial=0)
    return best, Signals(scores[best], scores[best] - rival, familiarity)
