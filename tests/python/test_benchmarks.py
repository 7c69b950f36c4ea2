"""Rows in the public benchmarks' formats, all made up here, and a model inside lm-evaluation-harness."""

import importlib
import json
import sys

import keysieve
import pytest
from keysieve.evaluation import harness, rows
from keysieve.prompts import any_found, is_graded, share_found

lm_eval = pytest.importorskip("lm_eval")

CONTEXT = "The kettle is in the attic."
REPLIES = ["", "the attic", " In the ATTIC, I think.", "Paragraph 7, or 8", "7", "B", "The answer is C.", "在阁楼里"]
CHOICES = {f"choice_{letter}": f"room {letter}" for letter in "ABCD"}
ROOMS = ["cellar", "attic", "hall", "shed"]


@pytest.fixture
def read(tmp_path):
    def read_row(fields, name="rows.jsonl"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(json.dumps(fields))
        return rows.read_rows(tmp_path / name)[0].row

    return read_row


def scores(row):
    return [row.scorer(reply, row.answers) for reply in REPLIES]


@pytest.mark.parametrize(
    ("dataset", "answers", "scorer", "reply_tokens"),
    [
        ("hotpotqa", ["an attic", "upstairs"], "get_qa_f1_score", 32),
        ("multi_news_e", ["It is in the attic"], "get_rouge_score", 512),
        ("multifieldqa_zh", ["阁楼"], "get_qa_f1_zh_score", 64),
        ("trec", ["attic"], "get_classification_score", 64),
        ("passage_retrieval_en", ["Paragraph 7"], "get_retrieval_score", 32),
        ("passage_count", ["7"], "get_count_score", 32),
        ("lcc", ["the attic()"], "get_code_sim_score", 64),
    ],
)
def test_longbench_rows_score_as_in_lm_eval(dataset, answers, scorer, reply_tokens, read):
    fields = {"input": "Where?", "context": CONTEXT, "answers": answers, "dataset": dataset, "all_classes": ROOMS}
    row = read(fields)
    theirs = getattr(importlib.import_module("lm_eval.tasks.longbench.metrics"), scorer)
    expected = [value for reply in REPLIES for value in theirs(fields, [reply]).values()]
    assert scores(row) == expected
    assert max(expected) > 0
    assert is_graded(row.scorer, row.answers)
    assert row.reply_tokens == reply_tokens
    assert CONTEXT in (row.text if dataset in ("trec", "lcc") else row.question)
    repacked = {"context": CONTEXT, "question": "Where?", "answer_prefix": "Answer:", "max_new_tokens": 52}
    row = read(repacked | {"answers": answers, "task": dataset, "all_classes": ROOMS}, "kvpress.jsonl")
    assert (scores(row), row.question, row.opening, row.reply_tokens) == (expected, CONTEXT + "Where?", "Answer:", 52)


@pytest.mark.parametrize(
    ("task", "answer", "scorer"),
    [
        ("passkey", "7", "process_results_int_match"),
        ("kv_retrieval", "attic", "process_results_kv"),
        ("math_find", 7, "process_results_math"),
        ("code_run", 7, "process_results_code_run"),
        ("code_debug", ["attic"], "process_results_code_debug"),
        ("longbook_choice_eng", ["attic"], "process_results_choice"),
        ("longbook_qa_eng", ["in the attic"], "process_results_qa_en"),
        ("longbook_sum_eng", ["It is in the attic"], "process_results_rouge"),
        ("longdialogue_qa_eng", ["Attic"], "process_results"),
    ],
)
def test_infinitebench_rows_score_as_in_lm_eval(task, answer, scorer, read):
    row = read({"id": 0, "context": CONTEXT, "input": "Where?", "answer": answer, "options": ROOMS}, f"{task}.jsonl")
    theirs = getattr(importlib.import_module("lm_eval.tasks.infinitebench.utils"), scorer)
    document = {"answer": answer if isinstance(answer, list) else [str(answer)], "options": ROOMS}
    expected = [theirs(document, [reply])["score"] for reply in REPLIES]
    assert scores(row) == expected
    assert max(expected) > 0
    assert is_graded(row.scorer, row.answers) == any(0 < score < 1 for score in expected)
    assert CONTEXT in row.question
    repacked = {"context": CONTEXT, "question": "Where?", "answer_prefix": "", "max_new_tokens": 26, "task": task}
    assert scores(read(repacked | document, "kvpress.jsonl")) == expected


def test_ruler_rows_are_taken_as_they_are_and_score_as_in_lm_eval(read):
    fields = {"index": 0, "input": "[INST] Where? [/INST]", "answer_prefix": " It is", "outputs": ["attic", "think"]}
    row = read(fields, "vt/validation.jsonl")
    theirs = importlib.import_module("lm_eval.tasks.ruler.common_utils").string_match_all
    assert scores(row) == [theirs([reply], [fields["outputs"]]) for reply in REPLIES] == [0, 0.5, 1, 0, 0, 0, 0, 0]
    assert (row.text, row.reply_tokens, row.dataset) == ("[INST] Where? [/INST] It is", 30, "vt")
    assert (read(fields, "ruler-qa_2.jsonl").scorer, read(fields).scorer) == (any_found, share_found)
    repacked = {"context": CONTEXT, "question": "Where?", "answer_prefix": "", "max_new_tokens": 32}
    assert read(repacked | {"answer": ["attic"], "task": "qa_1"}, "kvpress.jsonl").scorer == any_found


def test_longbench_v2_takes_the_letter_that_a_reply_picks(read):
    row = read([{"context": CONTEXT, "question": "Where?", "answer": "B", "domain": "Houses", **CHOICES}], "data.json")
    assert "(B) room B" in row.question
    for reply in ("The correct answer is **(B)**", "The correct answer is B.", " B", "B. room", "A guess: (B)"):
        assert row.scorer(reply, row.answers) == 1
    for reply in ("", "Both", "(A), not (B)", "The answer is C"):
        assert row.scorer(reply, row.answers) == 0


def test_parquet_holds_rows_too(tmp_path):
    pyarrow = pytest.importorskip("pyarrow")
    table = pyarrow.Table.from_pylist([{"prompt": "Where?", "answers": ["attic"]}, {"prompt": "Why?"}])
    importlib.import_module("pyarrow.parquet").write_table(table, tmp_path / "rows.parquet")
    assert [each.row.answers for each in rows.read_rows(tmp_path / "rows.parquet")] == [["attic"], []]


def test_what_lm_eval_lacks_is_named(read, monkeypatch):
    with pytest.raises(keysieve.BadInputError, match="line 1: lm-eval has no .*math_calc"):
        read({"context": "1 + 2", "input": "", "answer": [1, 3]}, "math_calc.jsonl")
    harness.find_task.cache_clear()
    monkeypatch.setitem(sys.modules, "lm_eval", None)
    with pytest.raises(keysieve.KeysieveError, match=r"pip install 'lm-eval\[longbench\]"):
        read({"input": "", "context": CONTEXT, "answers": ["a"], "dataset": "qmsum"})


def test_the_harness_generates_through_the_method(make_model, tokenizer, tmp_path):
    import datasets
    from lm_eval.models.huggingface import HFLM
    from lm_eval.tasks import TaskManager

    documents = datasets.Dataset.from_list([{"text": f"{CONTEXT * count} Where?"} for count in (3, 4)])
    task = {
        "task": "kettle",
        "custom_dataset": lambda **_: {"test": documents},
        "test_split": "test",
        "output_type": "generate_until",
        "doc_to_text": "{{text}}",
        "doc_to_target": "attic",
        "generation_kwargs": {"until": ["never"], "max_gen_toks": 12, "do_sample": False},
        "metric_list": [{"metric": "exact_match", "aggregation": "mean", "higher_is_better": True}],
    }
    model = make_model("llama")
    ending = type(tokenizer)(tokenizer_object=tokenizer.backend_tokenizer, eos_token="!")

    def replies():
        wrapped = HFLM(pretrained=model, tokenizer=ending, batch_size=1, max_length=1024)
        manager = TaskManager(include_defaults=False)
        results = lm_eval.simple_evaluate(model=wrapped, tasks=[dict(task)], task_manager=manager, bootstrap_iters=0)
        return [sample["resps"][0][0] for sample in results["samples"]["kettle"]]

    own = replies()
    attention = keysieve.SparseAttention(model, method="binarypc", budget="100%")
    assert replies() == own
    attention.configure(method="binarypc", budget=2)
    assert all(starved != reply for starved, reply in zip(replies(), own, strict=True))


def test_an_answer_is_found_however_its_accents_and_spaces_are_saved():
    assert share_found("Zo\u00eb of New York", ["Zoe\u0308", "New\u00a0York", "Zoe "]) == 2 / 3
