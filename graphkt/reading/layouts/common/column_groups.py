"""Wide exports that have several columns for each question, such as `Key1` and `Points1`."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator

from graphkt.reading.layouts.common.headings import split_words

_FIELD_WORD = re.compile(
    r"points?|pts?|scores?|marks?|grade|earned|correct|max|maximum|poss|possible|weight|"
    r"auto|manual|stu|pri|key|answer|response|feedback"
)


def find_column_groups(header: list[str], numeric_columns: Collection[str]) -> Iterator[list[str]]:
    """Yield each question's columns if a field such as `Points - Area` is in `numeric_columns`."""
    titles = {split_words(name): name for name in header}
    for group in (*_group_by_field_words(titles), *_group_by_recurring_affix(titles)):
        bare_title, *fields = group
        if any(name in numeric_columns for name in fields) and len(fields) + bool(bare_title) > 1:
            yield list(filter(None, group))


def is_numbered_field(title: str) -> bool:
    """Return whether `title` is a field name and a number, such as `Points1` or `EarnedPt1`."""
    *words, number = split_words(title) or ("",)
    return number.isdigit() and bool(words) and all(map(_FIELD_WORD.fullmatch, words))


def _group_by_field_words(titles: dict[tuple[str, ...], str]) -> Iterator[list[str]]:
    """Group the names that differ only in English field words.

    Each group starts with the bare title, or with "" if no column has that name.
    """
    fields = defaultdict(list)
    for words, name in titles.items():
        title = tuple(word for word in words if not _FIELD_WORD.fullmatch(word))
        if title and title != words:
            fields[title].append(name)
    return ([titles.get(title, ""), *names] for title, names in fields.items())


def _group_by_recurring_affix(titles: dict[tuple[str, ...], str]) -> Iterator[list[str]]:
    """Pair a title with its prefixed or suffixed form, if another title has that affix too.

    This works in any language.
    """
    pairs = defaultdict(list)
    for words, name in titles.items():
        for index in range(1, len(words)):
            prefix, suffix = words[:index], words[index:]
            for title, affix in ((prefix, suffix), (suffix, prefix)):
                if title in titles and not "".join(affix).isdigit():  # `Area 2` is a question
                    pairs[affix].append([titles[title], name])
    return (group[0] for group in pairs.values() if len(group) > 1)
