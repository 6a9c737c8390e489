"""A language model behind an OpenAI-compatible /v1/completions endpoint."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from leakgauge_models.common import Array, InputsRefused, ModelFailed, digest, some_of, stacked
from leakgauge_models.common.credentials import Credentials
from leakgauge_models.common.errors import LeakgaugeError, TooManyRows, UpstreamError
from leakgauge_models.data import TableSchema
from leakgauge_models.data.schema import UNLABELLED_TEXTS
from leakgauge_models.inputs import TEXT_INPUT, Columns
from leakgauge_models.runtimes.base import ModelOptions
from leakgauge_models.runtimes.upstream.base import Answer, RemoteRuntime, server_failure
from leakgauge_models.runtimes.upstream.completion_replies import Choice, Reply, faults_in, row_for
from leakgauge_models.runtimes.upstream.echoes import BadEcho, Echo, PromptTokens, prompt_tokens
from leakgauge_models.tasks import LanguageModelling
from leakgauge_models.tasks.completions import Completion, CompletionOptions, Token
from leakgauge_proto import json_bodies
from leakgauge_proto.tensors import MalformedTensor

if TYPE_CHECKING:
    from leakgauge_models.runtimes.text.tokenizing import Tokenizer

NEEDS_ECHO = (
    "An audit needs the log-probabilities of a prompt's own tokens, from /v1/completions with echo "
    "and logprobs. vLLM gives those; llama.cpp's server and chat endpoints do not."
)
_IF_TOO_LONG = " If a text is longer than the model's context, give --base, so that it can be cut."
_JSON = {"content-type": "application/json"}
# Whom a server lists as the owner of its models, which is how it can be told.
_VLLM, _SGLANG, _LLAMA_CPP, _LLAMA_CPP_PYTHON = "vllm", "sglang", "llamacpp", "me"
# To score prompts, vLLM holds a row of logits for each of their tokens, in memory that it has not
# set aside, and it stops if that runs out. These tokens take 0.6 GB at 150,000 logits a row.
MAX_REQUEST_TOKENS = 1024
_SGLANG_SPARE_TOKENS = 7  # it refuses a prompt within 6 tokens of its context length


class CompletionsRuntime(RemoteRuntime):
    """Opening it asks for the list of models. With `base`, it has a tokenizer, and cuts texts."""

    task, columns, output, is_heavy = LanguageModelling, TEXT_INPUT, "tokens", True
    max_rows = 64  # their replies, in JSON, are some fifty times their size
    alternatives = 1  # to ask for at each token: enough to tell the ranks that a policy goes by

    def __init__(self, url: str, options: ModelOptions, credentials: Credentials) -> None:
        from leakgauge_models.runtimes.upstream.http_client import HttpClient

        super().__init__(url, options)
        self.client, self.base = HttpClient(url, credentials), options.base
        self._models_path = self.client.path.rstrip("/").removesuffix("completions") + "models"
        self.name, positions, owner = self._chosen(self.client.document(self._models_path) or {})
        self.was_reached, self.is_leakgauge = True, self.client.is_leakgauge
        self._tokenizer = _tokenizer(options, positions, owner)
        self._is_llama_cpp = owner == _LLAMA_CPP
        self.max_tokens = self._tokenizer.max_tokens if self._tokenizer else None
        self.fingerprint = digest(self.endpoint, self.name, self.max_tokens)
        # The values of max_tokens to try. Some servers refuse 0, and some take it for no limit.
        self._new_tokens = [0, 1] if self.is_leakgauge or owner == _VLLM else [1, 0]
        self._added_start = ""  # a special token that the server adds, once a prompt has had it too
        if owner == _LLAMA_CPP_PYTHON:
            self._new_tokens, self.row_limit = [1], 1
            self.fingerprint = digest(self.fingerprint, owner)

    @property
    def schema(self) -> TableSchema:
        return UNLABELLED_TEXTS

    def close(self) -> None:
        self.client.close()

    def is_ready(self, version: str = "") -> bool:
        reply = self.client.peek(self._models_path)
        return reply is not None and reply.status not in (502, 503, 504)

    def token_counts(self, texts: Sequence[str]) -> Array | None:
        return self._tokenizer.counts(texts) if self._tokenizer else None

    def answers(self, inputs: Array, columns: Columns, every: bool = False) -> dict[str, Answer]:
        texts = inputs[:, 0].tolist()
        prompts = self._cut(texts)
        self._require_few_tokens(prompts)
        found = self._scored([prompt.removeprefix(self._added_start) for prompt in prompts])
        doubled = max(map(PromptTokens.doubled_start, found, prompts))
        if doubled and not self._added_start:
            # From now on the prompts go without it, and the server's own takes its place.
            self._added_start = doubled
            return self.answers(inputs, columns)
        rows = [
            row_for(prompt, own.with_one_end(prompt).with_unechoed, prompt != text)
            for prompt, text, own in zip(prompts, texts, found, strict=True)
        ]
        return {self.output: Answer(stacked(rows))}

    def complete(self, prompt: list[str], options: CompletionOptions) -> list[Completion]:
        """Sends each prompt alone, since a reply counts the tokens of all its prompts together."""
        if options.max_tokens:
            return [self._completed(each, options) for each in prompt]

        def without_generating(each: str, new_tokens: int) -> Completion:
            made = self._completed(each, options.changed(max_tokens=new_tokens))
            if not made.new_tokens:
                return made
            tokens = made.tokens and made.tokens[: -made.new_tokens]
            return Completion(each if options.echo else "", made.prompt_tokens, 0, "length", tokens)

        return [
            self._in_its_form(self._new_tokens, partial(without_generating, each))
            for each in prompt
        ]

    def _completed(self, prompt: str, options: CompletionOptions) -> Completion:
        asked = options.model_dump(exclude_none=True, exclude={"stop"})
        reply = self._post([prompt], asked | ({"stop": options.stop} if options.stop else {}))
        (choice,), usage = reply.choices, reply.usage
        if usage is None:
            raise self._failure("did not say how many tokens it used.")
        tokens = None if options.logprobs is None else self._tokens(choice, options.logprobs)
        reason = "length" if choice.finish_reason == "length" else "stop"
        counts = usage.prompt_tokens, usage.completion_tokens or 0
        return Completion(choice.text, *counts, reason, tokens)

    def _scored(self, prompts: list[str]) -> list[PromptTokens]:
        """Has the server score the prompts, and keeps only their own tokens."""
        fields = {"echo": True, "logprobs": self.alternatives, "temperature": 0}

        def send(new_tokens: int) -> Reply:
            return self._post(prompts, {"max_tokens": new_tokens, **fields})

        try:
            reply = self._in_its_form(self._new_tokens, send)
        except (InputsRefused, UpstreamError) as refusal:
            refusal.args = (self._explanation(refusal),)
            raise
        echoes = [
            Echo(prompt, choice.text, self._tokens(choice, self.alternatives))
            for prompt, choice in zip(prompts, reply.choices, strict=True)
        ]
        try:
            found = prompt_tokens(echoes, reply.usage, self._form)
        except BadEcho as fault:
            raise self._failure(f"{fault} {NEEDS_ECHO}") from None
        scored = [token for each in found for token in each.tokens[1:]]
        if scored and all(t.log_probability is None and not t.alternatives for t in scored):
            raise self._failure(f"gave no log-probabilities. {NEEDS_ECHO}")
        return found

    def _explanation(self, refusal: ModelFailed) -> str:
        """Why a server may have failed to score prompts."""
        has_scored = self._form is not None
        if self._is_llama_cpp and not has_scored:
            return f"{self.endpoint} is llama.cpp's server, which refuses echo. {NEEDS_ECHO}"
        explanation = str(refusal)
        if not has_scored:
            explanation += f" {NEEDS_ECHO}"
        if isinstance(refusal, InputsRefused) and self._tokenizer is None:
            explanation += _IF_TOO_LONG
        return explanation

    def _require_few_tokens(self, prompts: list[str]) -> None:
        """Has the caller split the request, so that it can count each part that is answered."""
        if len(prompts) == 1 or self.is_leakgauge:  # which sizes its own batches
            return
        if self._tokenizer:
            tokens = int(self._tokenizer.counts(prompts).sum())
        else:
            tokens = sum(len(prompt.encode()) for prompt in prompts)  # a token has a byte or more
        if tokens > MAX_REQUEST_TOKENS:
            raise server_failure(
                TooManyRows,
                f"{self.endpoint} is sent at most {MAX_REQUEST_TOKENS:,} tokens at once.",
            )

    def _cut(self, texts: list[str]) -> list[str]:
        if self._tokenizer is None:
            return texts
        cut = [*texts]
        # A cut inside a character leaves a text with a token or two more, so it may take another.
        rows = [*range(len(texts))]
        while rows:
            found = zip(rows, self._tokenizer([cut[row] for row in rows]), strict=True)
            ends = {row: min(own.ends[-1], len(cut[row]) - 1) for row, own in found if own.cut}
            for row in (rows := [*ends]):
                cut[row] = cut[row][: ends[row]]
        return cut

    def _post(self, prompts: list[str], fields: Mapping[str, Any]) -> Reply:
        body = json_bodies.dump({"model": self.name, "prompt": prompts, **fields})
        try:
            sent = self.client.post(self.client.path, body, _JSON, self._seconds, self.on_exchange)
            reply = Reply.model_validate(json_bodies.parse(sent.body))
        except MalformedTensor as error:
            raise self._failure(f"gave a malformed reply: {error}.") from None
        except ValidationError as error:
            raise self._failure(f"gave a malformed reply: {faults_in(error)}.") from None
        reply.choices.sort(key=lambda choice: choice.index)
        if [choice.index for choice in reply.choices] != [*range(len(prompts))]:
            raise self._failure(f"gave {len(reply.choices)} choices for {len(prompts)} prompts.")
        return reply

    def _tokens(self, choice: Choice, alternatives: int) -> tuple[Token, ...]:
        try:
            return choice.logprobs.read(alternatives) if choice.logprobs else ()
        except ValueError:
            raise self._failure("gave lists of tokens that differ in length.") from None

    def _failure(self, said: str) -> ModelFailed:
        return server_failure(ModelFailed, f"{self.endpoint} {said}")

    def _chosen(self, listing: Mapping[str, Any]) -> tuple[str, int | None, Any]:
        """The model's name, and its context length and its owner if the server states them."""
        listed = listing.get("data") if isinstance(listing.get("data"), list) else ()
        models = {str(each.get("id")): each for each in listed or () if isinstance(each, dict)}
        name = self._options.name or (next(iter(models)) if len(models) == 1 else None)
        if name is None:
            has = f"has the models {some_of(models, 8)}" if models else "does not list its models"
            raise LeakgaugeError(f"{self.endpoint} {has}. Name one: --model-option name=NAME.")
        own = models.get(name, {})
        # vLLM lists an adapter without a length, under its parent.
        length = own.get("max_model_len") or models.get(str(own.get("parent")), {}).get(
            "max_model_len"
        )
        # llama-cpp-python answers to any name.
        owner = next((each.get("owned_by") for each in (own, *models.values()) if each), None)
        return name, length if isinstance(length, int) and length > 2 else None, owner


def _tokenizer(options: ModelOptions, positions: int | None, owner: object) -> "Tokenizer | None":
    if options.base is None:
        if options.context:
            raise LeakgaugeError("Cutting texts to a context needs a tokenizer. Give --base.")
        return None
    from leakgauge_models.runtimes.text.loading import tokenizer_of
    from leakgauge_models.runtimes.text.tokenizing import Tokenizer

    own = tokenizer_of([options.base], options)
    if owner == _SGLANG:
        # Its older releases list no length.
        room = (positions or own.model_max_length) - _SGLANG_SPARE_TOKENS
        return Tokenizer(own, options.context, room)
    # A server keeps room for one new token.
    return Tokenizer(own, options.context, positions and positions - 1)
