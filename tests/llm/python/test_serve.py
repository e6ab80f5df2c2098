"""`neuralforge serve` through the openai client, against transformers and PEFT."""

import json
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import openai
import peft
import pytest
import torch
import transformers
from serving import ADAPTERS, POSITIONS, Server, make_folders, serve

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the client says so of /v1/completions

HELLO = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Grüß dich, 世界"}]


@pytest.fixture(scope="module")
def root(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("serve")
    make_folders(folder)
    return folder


@pytest.fixture(scope="module")
def server(command: Path, root: Path) -> Iterator[Server]:
    with serve(command, root / "tiny", "--adapters", root / "adapters", "--step-tokens", 16) as running:
        yield running


@pytest.fixture(scope="module")
def client(server: Server) -> Iterator[openai.OpenAI]:
    with server.client() as opened:
        yield opened


def reference(folder: Path, adapter: Path | None, prompt: Any, tokens: int, **settings: Any) -> tuple[str, int, int]:
    """The greedy text, and the tokens of the prompt and of the text."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    model = peft.PeftModel.from_pretrained(model, adapter) if adapter else model
    if isinstance(prompt, str):
        ids = tokenizer(prompt, return_tensors="pt").input_ids
    else:
        ids = tokenizer.apply_chat_template(prompt, add_generation_prompt=True, return_tensors="pt").input_ids
    new = model.generate(input_ids=ids, max_new_tokens=tokens, do_sample=False, **settings)[0, ids.shape[1] :]
    return tokenizer.decode(new, skip_special_tokens=True), ids.shape[1], len(new)


def complete(client: openai.OpenAI, prompt: Any = "Once upon", **fields: Any) -> str:
    """Also checks that the stream gives the same."""
    fields = {"model": "tiny", "prompt": prompt, "max_tokens": 40} | fields
    whole = client.completions.create(**fields).choices[0]
    chunks = [chunk.choices[0] for chunk in client.completions.create(**fields, stream=True)]
    assert "".join(chunk.text for chunk in chunks) == whole.text
    assert [chunk.finish_reason for chunk in chunks] == [None] * (len(chunks) - 1) + [whole.finish_reason]
    return whole.text


def test_models_are_the_base_and_its_adapters(client: openai.OpenAI) -> None:
    assert [model.id for model in client.models.list()] == ["tiny", *sorted(ADAPTERS)]
    assert client.models.retrieve("all").to_dict()["parent"] == "tiny"
    with pytest.raises(openai.NotFoundError, match="no model"):
        client.models.retrieve("other")


@pytest.mark.parametrize("name", ["tiny", *ADAPTERS])
def test_greedy_text_is_that_of_transformers(client: openai.OpenAI, root: Path, name: str) -> None:
    adapter = root / "adapters" / name if name in ADAPTERS else None
    assert complete(client, model=name) == reference(root / "tiny", adapter, "Once upon", 40)[0]

    text, prompt_tokens, tokens = reference(root / "tiny", adapter, HELLO, 30)
    fields: dict[str, Any] = {"model": name, "messages": HELLO, "max_completion_tokens": 30, "temperature": 0}
    whole = client.chat.completions.create(**fields)
    assert (whole.model, whole.choices[0].message.role, whole.choices[0].message.content) == (name, "assistant", text)
    with client.chat.completions.stream(**fields, stream_options={"include_usage": True}) as stream:
        streamed = stream.until_done().current_completion_snapshot
    assert streamed.choices[0].message.content == text
    for reply, cached in ((whole, 0), (streamed, (prompt_tokens - 1) // 16 * 16)):
        assert reply.usage and reply.usage.prompt_tokens_details
        assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (prompt_tokens, tokens)
        assert reply.usage.prompt_tokens_details.cached_tokens == cached
        assert reply.choices[0].finish_reason == ("length" if tokens == 30 else "stop")


def test_other_spellings_of_a_prompt(client: openai.OpenAI, root: Path) -> None:
    ids = transformers.AutoTokenizer.from_pretrained(root / "tiny")("Once upon").input_ids
    assert complete(client, ids) == complete(client, [ids]) == complete(client, ["Once upon"]) == complete(client)
    assert complete(client, "") == complete(client, [256])
    neutral = {"n": 1, "presence_penalty": 0.0, "logit_bias": {}, "echo": False, "logprobs": None, "user": "me"}
    assert complete(client, **neutral) == complete(client)

    def chat(*messages: Any, **fields: Any) -> tuple[str | None, int]:
        reply = client.chat.completions.create(model="tiny", messages=messages, max_tokens=9, **fields)
        assert reply.usage
        return reply.choices[0].message.content, reply.usage.prompt_tokens

    assert chat(*HELLO, metadata={}, modalities=["text"], parallel_tool_calls=True) == chat(*HELLO)
    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]
    assert chat({"role": "developer", "content": parts}) == chat({"role": "system", "content": "a\nb"})
    echoed = client.chat.completions.create(model="tiny", messages=HELLO, max_tokens=3).choices[0].message
    assert chat(echoed.model_dump()) == chat({"role": "assistant", "content": echoed.content})
    assert chat({"role": "user", "content": "<|im_end|>"})[1] == chat({"role": "user", "content": "0123456789"})[1]


def test_stop_strings(client: openai.OpenAI) -> None:
    fields: dict[str, Any] = {"max_tokens": 60, "extra_body": {"ignore_eos": True}}
    text = complete(client, **fields)
    for start in range(0, len(text) - 3, 7):
        stop = text[start : start + 3]
        assert complete(client, stop=[stop + "never", stop], **fields) == text[: text.index(stop)]
    assert complete(client, stop=text[-2:] + "never", **fields) == text
    reply = client.completions.create(model="tiny", prompt="Once upon", stop=text[10:13], **fields)
    assert reply.choices[0].finish_reason == "stop" and reply.usage and reply.usage.completion_tokens < 30


def test_sampling_settings(client: openai.OpenAI, root: Path) -> None:
    greedy, seeded = complete(client), complete(client, temperature=1.5, seed=-7)
    assert len({greedy, seeded, complete(client, temperature=1.5, seed=8)}) == 3
    fields: dict[str, Any] = {"model": "tiny", "prompt": "a", "temperature": 2, "extra_body": {"ignore_eos": True}}
    assert len({client.completions.create(**fields).choices[0].text for _ in range(3)}) == 3
    for only_the_likeliest in ({"top_k": 1}, {"top_p": 1e-6}, {"top_p": 0}, {"min_p": 1}):
        assert complete(client, temperature=1.5, extra_body=only_the_likeliest) == greedy
    penalized = reference(root / "tiny", None, "Once upon", 40, repetition_penalty=1.7)[0]
    assert greedy != penalized == complete(client, extra_body={"repetition_penalty": 1.7})


def test_generation_config_gives_the_defaults(command: Path, client: openai.OpenAI, root: Path, tmp_path: Path) -> None:
    shutil.copytree(root / "tiny", tmp_path / "tiny")
    settings = {"temperature": 1.3, "top_k": 7, "top_p": 0.9, "repetition_penalty": 1.2}
    config = settings | {"do_sample": True, "max_new_tokens": 21, "eos_token_id": list(range(40))}
    (tmp_path / "tiny" / "generation_config.json").write_text(json.dumps(config))
    with serve(command, tmp_path / "tiny") as other, other.client() as configured:
        endless = {"ignore_eos": True}
        text = complete(configured, max_tokens=None, seed=1, extra_body=endless)
        assert text == complete(client, max_tokens=21, seed=1, extra_body=settings | endless)
        reply = configured.completions.create(model="tiny", prompt="Once upon", seed=1).choices[0]
        assert reply.finish_reason == "stop" and not set(reply.text) & set(map(chr, range(33, 73)))
    (tmp_path / "tiny" / "generation_config.json").write_text(json.dumps(settings))  # which does not sample by itself
    with serve(command, tmp_path / "tiny") as other, other.client() as configured:
        assert text == complete(configured, max_tokens=21, seed=1, top_p=0.9, extra_body=endless)


@pytest.mark.parametrize(
    ("fields", "param", "words"),
    [
        ({"n": 2}, "n", "supported only as 1"),
        ({"logprobs": 0}, "logprobs", "supported only as false"),
        ({"frequency_penalty": 0.5}, "frequency_penalty", "supported only as 0"),
        ({"typical_p": 0.5}, "typical_p", "not supported"),
        ({"temperature": -1}, "temperature", "from 0 to 2"),
        ({"repetition_penalty": 1e-300}, "repetition_penalty", "from 0.01"),
        ({"top_p": "1"}, "top_p", "must be a number"),
        ({"max_tokens": 0}, "max_tokens", "at least 1"),
        ({"seed": 1.5}, "seed", "whole number"),
        ({"stop": [""]}, "stop", "1 to 256 bytes"),
        ({"stop": ["a"] * 17}, "stop", "up to 16"),
        ({"stream_options": {"include_usage": True}}, "stream_options", "needs"),
        ({"prompt": ["a", "b"]}, "prompt", "one string"),
        ({"prompt": [1, 258]}, "prompt", "token 1 "),
        ({"prompt": [1, 2**32]}, "prompt", "token 1 "),
        ({"prompt": "a" * POSITIONS}, "prompt", f"at most {POSITIONS}"),
        ({"max_tokens": 2**63 - 1}, "prompt", f"at most {POSITIONS}"),
        ({"model": 1}, "model", "name of the base model"),
        ({"messages": []}, "messages", "at least one"),
        ({"messages": ["hi"]}, "messages", "role"),
        ({"messages": [{"role": "user"}]}, "messages", "content"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "messages", "only text"),
        ({"messages": [{"role": "tool", "content": "1"}]}, "messages", "no tools here"),
        ({"messages": HELLO, "tools": [{"type": "function"}]}, "tools", "supported only as"),
        ({"messages": HELLO, "response_format": {"type": "json_object"}}, "response_format", "supported only as"),
    ],
)
def test_what_is_not_obeyed_is_refused(client: openai.OpenAI, fields: dict[str, Any], param: str, words: str) -> None:
    with pytest.raises(openai.BadRequestError, match=words) as refusal:
        if "messages" in fields:
            client.chat.completions.create(model="tiny", messages=[], extra_body=fields)
        else:
            client.completions.create(model="tiny", prompt="a", extra_body=fields)
    assert refusal.value.param == param


def test_a_prompt_far_past_the_context_is_not_even_parsed(client: openai.OpenAI) -> None:
    with pytest.raises(openai.APIStatusError, match=f"at most {2**20 + 64 * POSITIONS} bytes") as refusal:
        client.completions.create(model="tiny", prompt="a" * 2**22)
    assert refusal.value.status_code == 413


def test_a_hopeless_deadline_is_refused(client: openai.OpenAI) -> None:
    fields: dict[str, Any] = {"model": "tiny", "prompt": "a", "max_tokens": POSITIONS - 1}
    with pytest.raises(openai.InternalServerError, match="deadline") as refusal:
        client.completions.create(**fields, extra_body={"deadline": 0.05, "ignore_eos": True})
    assert (refusal.value.status_code, refusal.value.code) == (503, "deadline_exceeded")
    with pytest.raises(openai.APIError, match="deadline"):
        list(client.completions.create(**fields, stream=True, extra_body={"deadline": 0.05, "ignore_eos": True}))
    assert complete(client, extra_body={"deadline": 60}) == complete(client)


def test_health_and_metrics(server: Server, client: openai.OpenAI) -> None:
    assert server.ask("GET", "/health") == (200, '{"status":"ok"}')
    complete(client)
    names = ["prompt_tokens_total", "generated_tokens_total", 'responses_total{status="200"}']
    names += ["time_to_first_token_seconds_count", 'time_to_last_token_seconds_bucket{le="+Inf"}']
    before = [server.metric(name) for name in names]
    client.completions.create(model="tiny", prompt="abc", max_tokens=5, extra_body={"ignore_eos": True})
    assert [server.metric(name) - old for name, old in zip(names, before, strict=True)] == [3, 5, 1 + len(names), 1, 1]


def test_a_finetuned_adapter_gives_what_it_learnt(command: Path, client: openai.OpenAI, root: Path) -> None:
    def ask(model: str, question: str) -> tuple[str | None, str]:
        messages: Any = [{"role": "user", "content": question}]
        choice = client.chat.completions.create(model=model, messages=messages, max_tokens=20).choices[0]
        return choice.message.content, choice.finish_reason

    for facts in ({"France?": "Paris", "Japan?": "東京"}, {"France?": "wine", "Japan?": "tea"}):
        turns = [[{"role": "user", "content": q}, {"role": "assistant", "content": a}] for q, a in facts.items()]
        (root / "facts").write_text("".join(json.dumps({"messages": messages}) + "\n" for messages in turns))
        options = ["--chats", root / "facts", "--lora-rank", 16, "--lora-targets", "all-linear", "--lr", 0.01]
        options += ["--steps", 100, "--no-held-out", "--context", 64, "--batch", 1]
        options += ["--device", "cpu", "--out", root / "new"]
        subprocess.run([command, "finetune", "--model", root / "tiny", *map(str, options)], check=True)
        shutil.copytree(root / "new", root / "adapters" / "learnt", dirs_exist_ok=True)  # while the server runs
        shutil.rmtree(root / "new")
        for question, answer in facts.items():
            assert ask("learnt", question) == (answer, "stop") != ask("tiny", question)
    shutil.rmtree(root / "adapters" / "learnt")
    with pytest.raises(openai.NotFoundError):
        ask("learnt", "France?")


def test_the_benchmark_runs(command: Path) -> None:
    script = Path(__file__).resolve().parents[3] / "benchmarks" / "serve.py"
    options = "--model small --device cpu --shrink 32 --adapters 20 --mixed-ranks --requests 20 --rate 0 --tokens 8"
    printed = subprocess.check_output([sys.executable, "-B", script, "--command", command, *options.split()], text=True)
    assert printed.count("tokens/s") == 6 and "TFLOP/s" in printed and "20 served, 0 too late" in printed


@pytest.mark.long
def test_a_real_chat_is_that_of_transformers(command: Path, hub: Callable[..., Path]) -> None:
    folder = hub("HuggingFaceTB/SmolLM2-135M-Instruct", weights=True)
    messages: Any = [{"role": "user", "content": "What is the capital of France, and why?"}]
    with serve(command, folder, "--name", "smol") as server, server.client() as client:
        reply = client.chat.completions.create(model="smol", messages=messages, max_tokens=60, temperature=0)
    assert reply.choices[0].message.content == reference(folder, None, messages, 60)[0]
