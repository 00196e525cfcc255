"""The summary of all stages, bounded in length to fit the end of a terminal's output."""

from gpu_check.tables import format_tables

MAX_SUMMARY_LENGTH = 10_800
MAX_MESSAGE_LENGTH = 500
MAX_NAMES = 6
TAIL_LINE_COUNT = 12
OUTCOMES = ("passed", "failed", "skipped", "unfinished")


def read_log_tail(log_path):
    lines = log_path.read_text("utf-8", "replace").splitlines()[-TAIL_LINE_COUNT:]
    return "\n".join(line[:MAX_MESSAGE_LENGTH] for line in lines)


def format_names(tests):
    names = [name.rpartition("::")[2] for name in tests]
    suffix = f" and {len(names) - MAX_NAMES} more" if len(names) > MAX_NAMES else ""
    return ", ".join(names[:MAX_NAMES]) + suffix


def format_counts(result):
    outcome_counts = [
        f"{len(tests)} {outcome}" for outcome in OUTCOMES if (tests := result.select_tests(outcome))
    ]
    suffix = ", stopped at its deadline" if result.exit_code is None else ""
    counts_text = ", ".join(outcome_counts) or "nothing ran"
    return f"{result.name}: {counts_text} in {result.seconds:.0f} s{suffix}"


def iter_test_problems(result):
    """Yield the failures of a stage's `result`. Tests with the same message share an entry."""
    names_by_message = {}
    for name, test in result.select_tests("failed").items():
        names_by_message.setdefault(
            " ".join(test["message"].split())[:MAX_MESSAGE_LENGTH], []
        ).append(name)
    for message, names in names_by_message.items():
        yield f"{result.name}: {format_names(names)}\n    {message}"
    if unfinished := result.select_tests("unfinished"):
        yield f"{result.name}, unfinished: {format_names(unfinished)}"
    if not (result.is_ok or names_by_message or unfinished):
        yield f"{result.name} ended with:\n{read_log_tail(result.log)}"


def list_job_problems(records):
    """Errors first, then the log lines of fallbacks. Jobs with the same text share an entry."""
    errors = [(record, record["error"]) for record in records if "error" in record]
    fallback_lines = [(record, line) for record in records for line in record["fallback_lines"]]
    titles = {}
    for record, text in errors + fallback_lines:
        title = "{stage} {row} {column}".format(**record)
        titles.setdefault(" ".join(text.split())[:MAX_MESSAGE_LENGTH], []).append(title)
    return [f"{format_names(names)}\n    {text}" for text, names in titles.items()]


def has_passed(results, records):
    """The warm-up and the kernel counts are optional: their errors are only reported."""
    required = [r for r in records if r["stage"] != "warm-up" and r["column"] != "kernels"]
    return all(result.is_ok for result in results) and not any("error" in r for r in required)


def format_summary(machine, results, records, seconds):
    status = "PASSED" if has_passed(results, records) else "FAILED"
    lines = [
        machine,
        *(["", *map(format_counts, results)] if results else []),
        *format_tables(records),
    ]
    sections = [*map(iter_test_problems, results), list_job_problems(records)]
    texts = [text for section in sections if (text := "\n".join(section))]
    max_section_length = (MAX_SUMMARY_LENGTH - len("\n".join(lines))) // max(len(texts), 1)
    for text in texts:
        lines += [
            "",
            text
            if len(text) < max_section_length
            else f"{text[:max_section_length]}\n... see --out",
        ]
    return "\n".join([*lines, "", f"{status} in {seconds:.0f} s"])
