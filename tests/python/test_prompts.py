"""Generated prompts, chat templates and the user's own rows."""

import collections
import copy
import json
import re
from fractions import Fraction

import pytest
import tokenizers
import transformers
from keysieve import BadInputError, chat
from keysieve.evaluation import rows, ruler, tasks
from keysieve.prompts import FILLER, INSTRUCTION, NeedlePrompts, text_prompt

TURNS = "{% for message in messages %}<{{ message.role }}>{{ message.content }}</turn>{% endfor %}"


def with_template(tokenizer, template):
    tokenizer = copy.deepcopy(tokenizer)
    tokenizer.chat_template = template
    return tokenizer


def ruler_text(tokenizer, name, length=9000, seed=1, essay=""):
    prompt = ruler.make_prompt(tokenizer, name, length, ruler.RULER_TASKS[name].reply_tokens, seed, essay)
    return tokenizer.decode(prompt.tokens), prompt


@pytest.mark.parametrize("name", ruler.RULER_TASKS)
def test_a_ruler_prompt_and_its_reply_fill_the_length(name, tokenizer):
    text, prompt = ruler_text(tokenizer, name)
    assert prompt.answer_tokens == {"vt": 30, "cwe": 120, "fwe": 50}.get(name, 128)
    assert 9000 - 120 < len(prompt.tokens) + prompt.answer_tokens <= 9000
    assert prompt.score(text.upper()) == 1
    assert text == ruler_text(tokenizer, name)[0] != ruler_text(tokenizer, name, seed=2)[0]
    with pytest.raises(BadInputError, match="too short"):
        ruler_text(tokenizer, name, length=200)


@pytest.mark.parametrize(
    ("name", "hidden", "asked"),
    [("single_1", 1, 1), ("single_2", 1, 1), ("single_3", 1, 1), ("multikey_1", 4, 1), ("multikey_2", None, 1)]
    + [("multikey_3", None, 1), ("multivalue", 4, 4), ("multiquery", 4, 4)],
)
def test_the_answers_to_needles_follow_from_the_text(name, hidden, asked, tokenizer):
    text, prompt = ruler_text(tokenizer, f"niah_{name}")
    needles = re.findall(r"One secret \w+ for (\S+) is (\S+)\.", text)
    keys = re.split(", | and ", re.search(r"What .* for (.*) in the text above\?", text)[1])
    assert sorted(value for key, value in needles if key in keys) == sorted(prompt.answers)
    assert len(prompt.answers) == asked
    assert len(needles) == hidden if hidden else len(needles) > 50
    assert len(prompt.answers[0]) == (36 if name.endswith("3") else 7)


def test_the_answers_to_the_other_tasks_follow_from_the_text(tokenizer):
    text, prompt = ruler_text(tokenizer, "vt")
    holders = re.findall(r"hold (\d+)\?", text)[-1:]
    for name, source in re.findall(r"let (\w+) = (\w+)", text):
        holders += [name] * (source in holders)
    assert holders[1:] == prompt.answers

    text, prompt = ruler_text(tokenizer, "cwe", length=30_000)  # long enough to need compounds
    counts = collections.Counter(re.findall(r"\d+\. (\w+)", text.split("\n\n")[1]))
    assert {word for word, count in counts.items() if count == 30} == set(prompt.answers)
    assert collections.Counter(counts.values()) == {30: 10, 3: len(counts) - 10}

    text, prompt = ruler_text(tokenizer, "fwe")
    ranked = collections.Counter(text.split("\n")[1].split()).most_common(4)
    assert [word for word, _ in ranked] == ["...", *prompt.answers]
    assert ranked[0][1] // ranked[1][1] == 4

    assert "Call me a haystack. Call me" in ruler_text(tokenizer, "niah_single_2", essay="Call  me a\nhaystack.")[0]


@pytest.mark.parametrize(
    ("template", "ending"),
    [
        (TURNS + "{% if add_generation_prompt %}<assistant><think>\n{% endif %}", "</turn><assistant>It is"),
        ("{{ messages[0].content }}<assistant><think>\n", "<assistant><think>\n\n</think>\n\nIt is"),
        ("{{ messages[0].content }}{{ '<plain>' if enable_thinking is false else '<think>' }}", "<plain>It is"),
    ],
)
def test_an_answers_opening_never_lands_in_a_thought(template, ending, tokenizer):
    assert chat.question_text(with_template(tokenizer, template), "What?", "It is").endswith(ending)


def test_a_template_with_the_date_gives_the_same_prompt_every_day(tokenizer):
    dated = with_template(tokenizer, "{{ strftime_now('%Y-%m-%d') }}" + TURNS)
    assert chat.question_text(dated, "What?", "It is").startswith("2025-01-01<user>")
    assert dated.decode(chat.encode_messages(dated, [{"role": "user", "content": "Hi"}])).startswith("2025-01-01")


def test_a_prompt_is_tokenised_whole_and_opens_once():
    """This tokenizer puts a space before each piece that it is given, as SentencePiece does."""
    inner = tokenizers.Tokenizer(tokenizers.models.BPE())
    inner.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="first")
    inner.decoder = tokenizers.decoders.Metaspace(prepend_scheme="first")
    letters = [chr(code) for code in range(33, 127)] + ["\n"]
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=300, special_tokens=["<s>"], initial_alphabet=letters)
    inner.train_from_iterator([INSTRUCTION, *(phrase for part in FILLER for phrase in part)], trainer)
    inner.post_processor = tokenizers.processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    plain = transformers.PreTrainedTokenizerFast(tokenizer_object=inner, bos_token="<s>")
    templated = with_template(plain, "<s>" + TURNS)
    prompt = NeedlePrompts(templated, "multivalue", []).make(500, Fraction(1, 2), seed=1)
    assert len(prompt.tokens) == 500
    assert prompt.tokens == chat.encode_bare(templated, templated.decode(prompt.tokens))
    assert sorted(plain.decode(prompt.tokens[start:end]) for start, end in prompt.needles) == sorted(prompt.answers)
    assert [chat.encode_text(plain, text).count(0) for text in ("The choir", "<s>The choir")] == [1, 1]


def test_a_byte_order_mark_is_no_part_of_a_text(tokenizer, tmp_path):
    (tmp_path / "text.txt").write_text("Plain words", encoding="utf-8-sig")
    assert tokenizer.decode(text_prompt(tokenizer, tmp_path / "text.txt", 99).tokens) == "Plain words"


OWN_ROWS = [
    {"prompt": "Two and two?\u2028", "answers": ["4", "four"], "match": "any", "max_new_tokens": 8},
    {"messages": [{"role": "user", "content": "Hello"}], "answers": 42},
]


@pytest.mark.parametrize(
    "content",
    [
        "\n".join(map(json.dumps, OWN_ROWS)),
        "\ufeff" + "\r\n\r\n".join(json.dumps(row, ensure_ascii=False) for row in OWN_ROWS) + "\r\n",
        json.dumps(OWN_ROWS, indent=2),
        "\n".join(json.dumps(row, indent=2) for row in OWN_ROWS),
    ],
)
def test_own_rows_read_the_same_however_they_are_saved(content, tokenizer, tmp_path):
    (tmp_path / "rows.json").write_bytes(content.encode())
    templated = with_template(tokenizer, TURNS)
    read = rows.read_rows(tmp_path / "rows.json")
    first, second = (rows.make_prompt(templated, each.row, 99, each.row.reply_tokens) for each in read)
    assert templated.decode(first.tokens) == "Two and two?\u2028"
    assert templated.decode(second.tokens) == "<user>Hello</turn>"
    assert (first.score("Four."), first.answer_tokens, second.score("42"), second.answer_tokens) == (1, 8, 1, 128)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ('{"prompt": "a"', "not JSON"),
        ('{"promt": "a"}', "needs 'prompt' or 'messages'.*has: promt"),
        ('"a"', "must be an object"),
        ('{"prompt": " "}', "not empty"),
        ('{"prompt": "\\ud800"}', "surrogate"),
        ('{"prompt": "a", "messages": []}', "both"),
        ('{"prompt": "a", "answers": [""]}', "every reply"),
        ('{"prompt": "a", "answers": [{"text": "b"}]}', "list of strings"),
        ('{"prompt": "a", "max_new_tokens": 0}', "whole number"),
        ('{"messages": [{"content": "a"}]}', "role"),
        ('{"messages": [{"role": "User", "content": "a"}]}', "lower case"),
        ('{"messages": [{"role": "assistant", "content": "a"}]}', "assistant's turn"),
        ('{"input": "a", "outputs": []}', "no answer"),
        ('{"context": "a", "input": "b", "answer": "c"}', "file's name"),
    ],
)
def test_a_bad_row_is_refused_by_its_line_before_the_model_is_looked_for(row, cause, tmp_path):
    (tmp_path / "rows.jsonl").write_text(f'{{"prompt": "fine"}}\n\n{row}\n{{"prompt": "fine"}}\n')
    with pytest.raises(BadInputError, match=f"rows.jsonl, line 3: .*{cause}"):
        tasks.expand({"source": ["model:/absent"], "prompts": [str(tmp_path / "rows.jsonl")], "samples": ["1"]})


def test_a_list_names_lines_too_and_must_be_whole(tmp_path, capsys):
    for place, (content, cause) in enumerate(
        [
            ('[\n{"prompt":\n"a"},\n{"prompt": 1}\n]', "line 4: 'prompt'"),
            ('[{"prompt": "a"},\n', "closing bracket"),
            ("[]", "no rows"),
        ]
    ):
        (tmp_path / f"{place}.json").write_text(content)
        with pytest.raises(BadInputError, match=cause):
            rows.read_rows(tmp_path / f"{place}.json")
    (tmp_path / "extra.json").write_text('{"prompt": "a", "expected": "b"}')
    rows.read_rows(tmp_path / "extra.json")
    assert "unused: 'expected'" in capsys.readouterr().err


def test_a_long_prompt_loses_its_middle_and_says_so(tokenizer):
    prompt = rows.make_prompt(tokenizer, rows.Row(text="Begin" + "-" * 89 + "Finish"), 11, 4)
    assert tokenizer.decode(prompt.tokens) == "BeginFinish"
    assert prompt.facts["cut"] == "the middle 89 of 100 tokens were dropped"
