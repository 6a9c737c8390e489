"""Only tasks/ and inputs/ may ask which task a model has, or which kind of input.

All other code asks the task or the kind for the behaviour that it needs. A new task or kind is then
one new class, and no branch elsewhere can mistake it for another.
"""

import re

import pytest

from helpers import ROOT

TASK = "(Classification|Regression|LanguageModelling)"
KIND = "(Texts|Tables|Images|Arrays)"
TASK_NAME = rf'({TASK}\.name|"(classification|regression|language-model)")'
# Each way to ask, with a line that asks in that way.
QUESTIONS = {
    r"\b(is_language_model|has_classes|is_text_input|is_image)\b": "if spec.is_language_model:",
    rf"\bis (not )?({TASK}|{KIND})\b": "if runtime.task is not Regression:",
    rf"\b(isinstance|issubclass)\(.*\b({TASK}|{KIND})\b": "isinstance(data.kind, Texts)",
    rf"([=!]=|\bin) \(?(None, )?{TASK_NAME}": 'options.task == "regression"',
    # To compare two models' tasks with each other singles out neither.
    r"\b(task|kind)\.name ([=!]=|in|not in) (?![\w.]*task\.name)": "if spec.task.name in names:",
    r"[=!]= (TEXT_INPUT|UNLABELLED_TEXTS)\b": "columns == TEXT_INPUT",
    r"(\b(if|not|and) |\bbool\()(\w+ := )?[\w.]*\bspec\.(classes|max_tokens)\b(?! [=!<>])": (
        "if not result.spec.classes:"
    ),
    r"(?<!self)(?<!result)\.texts(\(\w+\)\))? is\b": "if records.candidates.texts is None:",
    r"\bare_cells\b|ndim == [34]|shape\) [!=]= 3": "if x.ndim == 4:",
}
OWNERS = [ROOT / "models/leakgauge_models/tasks", ROOT / "models/leakgauge_models/inputs"]


def other_source_files():
    for folder in ("attacker", "models", "service"):
        for file in (ROOT / folder).rglob("*.py"):
            if file.parent not in OWNERS:
                yield file


@pytest.mark.parametrize(("question", "example"), QUESTIONS.items(), ids=QUESTIONS.values())
def test_no_other_code_asks(question, example):
    assert re.search(question, example)
    asking = [
        f"{file.relative_to(ROOT)}:{number}"
        for file in other_source_files()
        for number, line in enumerate(file.read_text().splitlines(), 1)
        if re.search(question, line)
    ]
    assert asking == []
