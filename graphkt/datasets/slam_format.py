"""The text format of Duolingo's SLAM task, parsed into columns."""

from array import array
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from graphkt.data import Labels
from graphkt.data.ids import Column, as_id
from graphkt.errors import DataError
from graphkt.utils import ragged

NOISY = ("Definite", "Gender", "Number", "fPOS", "Person", "PronType", "Mood", "Tense", "VerbForm")
_HEADER_KEYS = ("user", "countries", "days", "client", "session", "format", "time")
# A token's id consists of its lesson, its exercise's index there, and its index in the exercise.
_LESSON_END, _EXERCISE_END, _ID_END = 8, 10, 12


class _Token(NamedTuple):
    position: str
    text: str
    part_of_speech: str
    morphology: str
    dependency_label: str
    head: str


_TOKEN_CELL_COUNT = len(_Token._fields)  # a label may follow them


def read_id_values(lines: Iterable[str], source: str) -> dict[str, float]:
    """Parse the `id value` lines of a key or prediction file. `source` names it in errors."""
    values = {}
    for line_number, line in enumerate(lines, 1):
        if parts := line.split():
            try:
                name, value = parts
                values[name] = float(value)
            except ValueError:
                problem = f"{line.strip()[:80]!r} is not `id value`"
                raise DataError(f"{source}, line {line_number}: {problem}") from None
    return values


class SLAMFile:
    """One parsed SLAM file. Sentences repeat across learners, so each is parsed only once."""

    def __init__(self, source: str, lines: Iterable[str], keep_ids: bool) -> None:
        self.source = source
        self.keep_ids = keep_ids
        self.token_ids: list[str] = []
        self.mistakes = bytearray()
        self.sentences: dict[tuple[str, ...], int] = {}
        self.sentence_codes = array("i")  # each exercise's index in `sentences`
        # For each header field: its distinct values, and each exercise's index among them.
        self.header_fields: dict[str, tuple[dict[str, int], array]] = {
            name: ({}, array("i")) for name in (*_HEADER_KEYS, "prompt", "lesson", "exercise_index")
        }
        self._parse_lines(lines)

    def _parse_lines(self, lines: Iterable[str]) -> None:
        tokens: list[str] = []
        header: dict[str, str] = {}
        for line_number, line in enumerate(lines, 1):
            line = line.strip()
            if not line or line[0] == "#":
                if tokens:
                    self._add_exercise(header, tokens, line_number)
                    tokens, header = [], {}
                if line.startswith("# prompt:"):
                    header["prompt"] = line.removeprefix("# prompt:")
                elif line:
                    header.update(pair.partition(":")[::2] for pair in line[1:].split())
                continue
            if not tokens:
                header["lesson"] = line[:_LESSON_END]
                header["exercise_index"] = line[_LESSON_END:_EXERCISE_END]
                self._validate_token_line(line, line_number)
            if self.keep_ids:
                self.token_ids.append(line[:_ID_END])
            else:
                if line[-2:] not in (" 0", " 1"):
                    self._validate_token_line(line, line_number)
                self.mistakes.append(line[-1] == "1")
                line = line[:-1]
            tokens.append(line[_EXERCISE_END:])
        if tokens:
            self._add_exercise(header, tokens, line_number)
        if not self.sentence_codes:
            raise DataError(f"{self.source} holds no exercises")

    def _validate_token_line(self, line: str, line_number: int) -> None:
        cells = line.split()
        is_labeled = cells[_TOKEN_CELL_COUNT:] in (["0"], ["1"])
        is_unlabeled = self.keep_ids and len(cells) == _TOKEN_CELL_COUNT
        if len(cells[0]) != _ID_END or not (is_labeled or is_unlabeled):
            problem = f"{line[:80]!r} is not a SLAM token line"
            raise DataError(f"{self.source}, line {line_number}: {problem}")

    def _add_exercise(self, header: dict[str, str], tokens: list[str], line_number: int) -> None:
        if "user" not in header or "days" not in header:
            problem = f"the exercise before line {line_number} lacks its `# user:… days:…` line"
            raise DataError(f"{self.source}: {problem}")
        for name, (indices, codes) in self.header_fields.items():
            codes.append(indices.setdefault(header.get(name, ""), len(indices)))
        self.sentence_codes.append(self.sentences.setdefault(tuple(tokens), len(self.sentences)))

    def to_columns(self) -> dict[str, Column]:
        """Return columns with one value per token, including `user`, `question` and `skills`."""
        try:
            rows = [row for sentence in self.sentences for row in _extract_token_features(sentence)]
            bounds = ragged.compute_offsets(np.array(list(map(len, self.sentences))))
            sentence = np.asarray(self.sentence_codes)
            offsets, token = ragged.concatenate_ranges(bounds[sentence], bounds[sentence + 1])
            exercise = ragged.compute_list_indices(offsets)
            columns: dict[str, Column] = {
                name: Labels.from_strings(row[name] for row in rows)[token] for name in rows[0]
            }
            for name, (texts, codes) in self.header_fields.items():
                code = np.asarray(codes)[exercise]
                if name in ("days", "time"):
                    values = np.array([np.nan if t in ("null", "") else float(t) for t in texts])
                    columns[name] = np.where(values >= 0, values, np.nan)[code]
                elif name == "countries":
                    first_countries = (text.partition("|")[0] for text in texts)
                    columns["country"] = Labels.from_strings(first_countries)[code]
                    all_countries = (text.replace("|", ";") for text in texts)
                    columns[name] = Labels.from_strings(all_countries)[code]
                else:
                    columns[name] = Labels.from_strings(map(as_id, texts))[code]
        except ValueError as error:
            raise DataError(f"{self.source} has a malformed line: {error}") from error
        return columns | {"step": exercise}


def _extract_token_features(sentence: tuple[str, ...]) -> list[dict[str, str]]:
    """Return each token's tags, and its position in `sentence` and in the dependency tree."""
    lines = {int(cells[0]): cells[:_TOKEN_CELL_COUNT] for cells in map(str.split, sentence)}
    if len(lines) != len(sentence) or min(map(len, lines.values())) < _TOKEN_CELL_COUNT:
        raise ValueError(f"in the exercise {sentence}")
    tokens = {index: _Token(*cells) for index, cells in lines.items()}
    words = {index: as_id(token.text).lower() for index, token in tokens.items()}
    heads = {index: int(token.head) for index, token in tokens.items()}
    rows = []
    for index, token in tokens.items():
        features = [pair for pair in token.morphology.split("|") if "=" in pair]
        morphology = dict(pair.split("=", 1) for pair in features)
        head = ancestor = heads[index]
        depth = 0
        while ancestor in heads and depth < len(heads):
            depth += 1
            ancestor = heads[ancestor]
        rows.append(
            {
                "question": as_id(token.text),
                "skills": ";".join([token.part_of_speech, *features]),
                "word": words[index],
                "part_of_speech": token.part_of_speech,
                "dependency_label": token.dependency_label,
                "morphology": ";".join(features),
                **{name: morphology.get(name, "") for name in NOISY},
                "token_index": token.position,
                "exercise_length": str(max(tokens)),
                "previous_word": words.get(index - 1, ""),
                "next_word": words.get(index + 1, ""),
                "head_word": words.get(head, ""),
                "head_part_of_speech": tokens[head].part_of_speech if head in tokens else "",
                "head_offset": str(head - index if head else 0),
                "tree_depth": str(depth),
                "dependents": str(list(heads.values()).count(index)),
                "sentence": " ".join(words.values()),
            }
        )
    return rows
