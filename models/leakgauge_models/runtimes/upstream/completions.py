"""A language model behind an OpenAI-compatible /v1/completions endpoint."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import ValidationError

from leakgauge_models.common import Array, InputsRefused, ModelFailed, digest, some_of, stacked
from leakgauge_models.common.credentials import Credentials
from leakgauge_models.common.errors import LeakgaugeError, TooManyRows, UpstreamError
from leakgauge_models.data import TableSchema
from leakgauge_models.data.schema import UNLABELLED_TEXTS
from leakgauge_models.inputs import TEXT_INPUT, Columns
from leakgauge_models.runtimes.server_options import CompletionsServerOptions
from leakgauge_models.runtimes.text.options import TextOptions
from leakgauge_models.runtimes.upstream.base import RemoteRuntime, server_failure
from leakgauge_models.runtimes.upstream.completion_replies import (
    Choice,
    CompletionsReply,
    faults_in,
    row_for,
)
from leakgauge_models.runtimes.upstream.echoes import BadEcho, Echo, PromptTokens, prompt_tokens
from leakgauge_models.runtimes.upstream.relays import Answer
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
_VLLM = "vllm"
_SGLANG = "sglang"
_LLAMA_CPP = "llamacpp"
_LLAMA_CPP_PYTHON = "me"
# To score prompts, vLLM holds a row of logits for each of their tokens, in memory that it has not
# set aside, and it stops if that runs out. These tokens take 0.6 GB at 150,000 logits a row.
MAX_REQUEST_TOKENS = 1024
_SGLANG_SPARE_TOKENS = 7  # it refuses a prompt within 6 tokens of its context length


class _ListedModel(NamedTuple):
    """What a server's list of models says of the one that is used."""

    name: str
    positions: int | None  # its context length
    owner: object


class CompletionsRuntime(RemoteRuntime):
    """Opening it asks for the list of models. With `base`, it has a tokenizer, and cuts texts."""

    task = LanguageModelling
    columns = TEXT_INPUT
    output = "tokens"
    is_heavy = True
    was_reached = True
    max_rows = 64  # their replies, in JSON, are some fifty times their size
    alternatives = 1  # to ask for at each token: enough to tell the ranks that a policy goes by

    def __init__(
        self, url: str, options: CompletionsServerOptions, credentials: Credentials
    ) -> None:
        from leakgauge_models.runtimes.upstream.http_client import HttpClient

        super().__init__(url, options)
        self.client = HttpClient(url, credentials)
        self.base = options.base
        self.first_reply: Any = None  # as parsed JSON
        self.on_reply: Callable[[Any], None] = lambda document: None
        self._models_path = self.client.path.rstrip("/").removesuffix("completions") + "models"
        listing = self.client.document(self._models_path) or {}
        self.name, positions, owner = self._chosen(listing, options.name)
        self.is_leakgauge = self.client.is_leakgauge
        self._tokenizer = _tokenizer(options, positions, owner)
        self._is_llama_cpp = owner == _LLAMA_CPP
        self.max_tokens = self._tokenizer.max_tokens if self._tokenizer else None
        self.fingerprint = digest(self.endpoint, self.name, self.max_tokens)
        # The values of max_tokens to try. Some servers refuse 0, and some take it for no limit.
        self._new_tokens = [0, 1] if self.is_leakgauge or owner == _VLLM else [1, 0]
        self._added_start = ""  # a special token that the server adds, once a prompt has had it too
        if owner == _LLAMA_CPP_PYTHON:
            self._new_tokens = [1]
            self.row_limit = 1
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
            row_for(prompt, scored.with_one_end(prompt).with_unechoed, cut=prompt != text)
            for prompt, text, scored in zip(prompts, texts, found, strict=True)
        ]
        return {self.output: Answer(stacked(rows))}

    def complete(self, prompt: list[str], options: CompletionOptions) -> list[Completion]:
        """Sends each prompt alone, since a reply counts the tokens of all its prompts together."""
        if options.max_tokens:
            return [self._completed(text, options) for text in prompt]
        return [
            self._in_its_form(self._new_tokens, partial(self._without_generating, text, options))
            for text in prompt
        ]

    def _without_generating(
        self, prompt: str, options: CompletionOptions, new_tokens: int
    ) -> Completion:
        """Answers max_tokens=0 by asking for `new_tokens`, and dropping any that are generated."""
        completion = self._completed(prompt, options.changed(max_tokens=new_tokens))
        if not completion.new_tokens:
            return completion
        tokens = completion.tokens
        if tokens:
            tokens = tokens[: -completion.new_tokens]
        text = prompt if options.echo else ""
        return Completion(text, completion.prompt_tokens, 0, "length", tokens)

    def _completed(self, prompt: str, options: CompletionOptions) -> Completion:
        fields = options.model_dump(exclude_none=True, exclude={"stop"})
        if options.stop:
            fields["stop"] = options.stop
        reply = self._post([prompt], fields)
        (choice,) = reply.choices
        usage = reply.usage
        if usage is None:
            raise self._failure("did not say how many tokens it used.")
        tokens = None if options.logprobs is None else self._tokens(choice, options.logprobs)
        reason = "length" if choice.finish_reason == "length" else "stop"
        new_tokens = usage.completion_tokens or 0
        return Completion(choice.text, usage.prompt_tokens, new_tokens, reason, tokens)

    def _scored(self, prompts: list[str]) -> list[PromptTokens]:
        """Has the server score the prompts, and keeps only their own tokens."""
        fields = {"echo": True, "logprobs": self.alternatives, "temperature": 0}

        def send(new_tokens: int) -> CompletionsReply:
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
        scored = [token for prompt in found for token in prompt.tokens[1:]]
        has_scores = any(
            token.log_probability is not None or token.alternatives for token in scored
        )
        if scored and not has_scores:
            raise self._failure(f"gave no log-probabilities. {NEEDS_ECHO}")
        return found

    def _explanation(self, refusal: ModelFailed) -> str:
        """Says why a server may have failed to score prompts."""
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
        """Cuts each text to the context, where there is a tokenizer to count with."""
        if self._tokenizer is None:
            return texts
        cut = list(texts)
        # A cut inside a character leaves a text with a token or two more, so it may take another.
        unchecked = list(range(len(texts)))
        while unchecked:
            tokenized = self._tokenizer([cut[row] for row in unchecked])
            shortened = []
            for row, tokens in zip(unchecked, tokenized, strict=True):
                if tokens.cut:
                    end = min(tokens.ends[-1], len(cut[row]) - 1)
                    cut[row] = cut[row][:end]
                    shortened.append(row)
            unchecked = shortened
        return cut

    def _post(self, prompts: list[str], fields: Mapping[str, Any]) -> CompletionsReply:
        body = json_bodies.dump({"model": self.name, "prompt": prompts, **fields})
        try:
            sent = self.client.post(self.client.path, body, _JSON, self._seconds, self.on_exchange)
            document = json_bodies.parse(sent.body)
            reply = CompletionsReply.model_validate(document)
        except MalformedTensor as error:
            raise self._failure(f"gave a malformed reply: {error}.") from None
        except ValidationError as error:
            raise self._failure(f"gave a malformed reply: {faults_in(error)}.") from None
        self.first_reply = self.first_reply or document
        self.on_reply(document)
        reply.choices.sort(key=lambda choice: choice.index)
        if [choice.index for choice in reply.choices] != list(range(len(prompts))):
            raise self._failure(f"gave {len(reply.choices)} choices for {len(prompts)} prompts.")
        return reply

    def _tokens(self, choice: Choice, alternatives: int) -> tuple[Token, ...]:
        try:
            return choice.logprobs.read(alternatives) if choice.logprobs else ()
        except ValueError:
            raise self._failure("gave lists of tokens that differ in length.") from None

    def _failure(self, fault: str) -> ModelFailed:
        return server_failure(ModelFailed, f"{self.endpoint} {fault}")

    def _chosen(self, listing: Mapping[str, Any], stated_name: str | None) -> _ListedModel:
        """Finds the model that the user named, or else the only one that the server lists."""
        entries = listing.get("data")
        if not isinstance(entries, list):
            entries = []
        models = {str(entry.get("id")): entry for entry in entries if isinstance(entry, dict)}
        name = stated_name or (next(iter(models)) if len(models) == 1 else None)
        if name is None:
            has = f"has the models {some_of(models, 8)}" if models else "does not list its models"
            raise LeakgaugeError(f"{self.endpoint} {has}. Name one: --model-option name=NAME.")
        model = models.get(name, {})
        # vLLM lists an adapter without a length, under its parent.
        parent = models.get(str(model.get("parent")), {})
        length = model.get("max_model_len") or parent.get("max_model_len")
        positions = length if isinstance(length, int) and length > 2 else None
        # llama-cpp-python answers to any name.
        owner = next((entry.get("owned_by") for entry in (model, *models.values()) if entry), None)
        return _ListedModel(name, positions, owner)


def _tokenizer(options: TextOptions, positions: int | None, owner: object) -> "Tokenizer | None":
    """Loads the base's tokenizer, if there is a base, to cut texts to what the server takes."""
    if options.base is None:
        if options.context:
            raise LeakgaugeError("Cutting texts to a context needs a tokenizer. Give --base.")
        return None
    from leakgauge_models.runtimes.text.pretrained import tokenizer_of
    from leakgauge_models.runtimes.text.tokenizing import Tokenizer

    tokenizer = tokenizer_of([options.base], options)
    if owner == _SGLANG:
        # Its older releases list no length.
        positions = (positions or tokenizer.model_max_length) - _SGLANG_SPARE_TOKENS
    elif positions:
        positions -= 1  # a server keeps room for one new token
    return Tokenizer(tokenizer, options.context, positions)
