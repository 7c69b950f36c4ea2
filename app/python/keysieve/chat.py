"""Turns texts and conversations into the tokens that a model's own template and tokenizer make of them."""

import datetime
import re
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2

from .errors import BadInputError

# Some templates write today's date. They get this one, so that a prompt is the same on every run.
TEMPLATE_DATE = datetime.datetime(2025, 1, 1)
ASKS_FOR_DATE = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")
THOUGHT_START, THOUGHT_END = "<think>", "</think>"

Messages = Sequence[Mapping[str, Any]]


def encode_bare(tokenizer: Any, text: str) -> list[int]:
    """The tokens of the text alone, without those that a tokenizer puts around it."""
    return list(tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])


def encode_text(tokenizer: Any, text: str) -> list[int]:
    """As tokenizer(text), except that a text which spells its own opening token gets no second one."""
    if tokenizer.bos_token and text.startswith(tokenizer.bos_token):
        return encode_bare(tokenizer, text)
    return list(tokenizer(text, verbose=False)["input_ids"])


def _render(tokenizer: Any, messages: Messages, **options: Any) -> str:
    template = ASKS_FOR_DATE.sub(lambda call: repr(TEMPLATE_DATE.strftime(call[2])), tokenizer.get_chat_template())
    return str(tokenizer.apply_chat_template(messages, chat_template=template, tokenize=False, **options))


def encode_messages(tokenizer: Any, messages: Messages) -> list[int]:
    """A conversation up to where the assistant starts, with the template's own defaults."""
    if not tokenizer.chat_template:
        raise BadInputError("the model has no chat template, so it takes a 'prompt' and no 'messages'")
    try:
        return encode_bare(tokenizer, _render(tokenizer, messages, add_generation_prompt=True))
    except (jinja2.TemplateError, ValueError, TypeError) as error:
        raise BadInputError(f"the model's chat template refuses the messages: {error}") from error


def _open_answer(tokenizer: Any, question: str, opening: str) -> str:
    """The conversation up to where the answer's opening words belong."""
    asked = [{"role": "user", "content": question}]
    if opening:
        try:
            begun = [*asked, {"role": "assistant", "content": opening}]
            whole = _render(tokenizer, begun, continue_final_message=True, enable_thinking=False)
            return whole[: whole.rindex(opening.strip())]
        except (jinja2.TemplateError, ValueError):
            pass  # This template cannot write the assistant's turn, so its generation prompt has to do.
    return _render(tokenizer, asked, add_generation_prompt=True, enable_thinking=False)


def question_text(tokenizer: Any, question: str, opening: str = "") -> str:
    """One question that is to be answered without thinking first, and then the first words of its answer."""
    if not tokenizer.chat_template:
        return f"{question} {opening.lstrip()}" if opening else question
    head = _open_answer(tokenizer, question, opening)
    if head.rstrip().endswith(THOUGHT_START):
        head = f"{head.rstrip()}\n\n{THOUGHT_END}\n\n"
    return head + opening.lstrip()


def encode_question(tokenizer: Any, text: str) -> list[int]:
    """The tokens of a question_text, or of its start. A template has written the special tokens already."""
    return (encode_bare if tokenizer.chat_template else encode_text)(tokenizer, text)
