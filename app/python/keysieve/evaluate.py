"""The model's side of keysieve evaluate.

The program plans the runs and stores them. It sends a JSON list of prompts on standard input, each with the settings to
try, and gets a line of JSON for each answer.
"""

import copy
import json
import os
import sys
from argparse import Namespace

import torch

from . import models
from .arguments import share
from .attention import SparseAttention
from .errors import BadInputError
from .prompts import NeedlePrompts


def run(arguments: Namespace) -> None:
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # whatever a library prints stays out of the answers
    jobs = json.load(sys.stdin)
    model, tokenizer = models.load(arguments)
    wanted = [job["prompt"] for job in jobs]
    longest = max(models.choose_lengths(model, [each["keys"] for each in wanted]))
    makers = {task: NeedlePrompts(tokenizer, task, arguments.text) for task in {each["task"] for each in wanted}}
    prompts = [makers[each["task"]].make(each["keys"], share(each["depth"]), each["seed"]) for each in wanted]
    if longest + max(prompt.answer_tokens for prompt in prompts) > models.context_limit(model):
        raise BadInputError(f"--keys {longest} leaves no room to answer within {models.context_limit(model)} tokens")
    attention = SparseAttention(model, method="dense", backend="cpu")
    shared = {
        "model": ascii(arguments.model)[1:-1],
        "device": torch.cuda.get_device_name(model.device) if model.device.type == "cuda" else model.device.type,
        "dtype": str(model.dtype).removeprefix("torch."),
        "text": ascii(arguments.text[0].name)[1:-1] if arguments.text else "generated sentences",
    }
    for job, prompt in zip(jobs, prompts, strict=True):
        # The last token is held back, so that the whole answer comes from sparse steps.
        _, prefilled = models.forward(model, prompt.tokens[:-1])
        for trial in job["trials"]:
            attention.configure(**trial["params"])
            cache = copy.deepcopy(prefilled)
            reply = tokenizer.decode(models.generate(model, prompt.tokens[-1:], cache, prompt.answer_tokens))
            facts = shared | {"answers": " ".join(prompt.answers), "reply": reply.replace("\0", "")}
            answer = {"place": trial["place"], "accuracy": prompt.score(reply), "facts": facts}
            print(json.dumps(answer), file=answers, flush=True)
