"""A language model behind an OpenAI-compatible /v1/completions endpoint."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from leakgauge_models.common import Array, InputsRefused, ModelFailed, digest, some_of, stacked
from leakgauge_models.common.credentials import Credentials
from leakgauge_models.common.errors import LeakgaugeError, explain
from leakgauge_models.data import TableSchema
from leakgauge_models.data.schema import UNLABELLED_TEXTS
from leakgauge_models.inputs import TEXT_INPUT, Columns
from leakgauge_models.runtimes.base import ModelOptions
from leakgauge_models.runtimes.upstream.base import Answer, RemoteRuntime, server_failure
from leakgauge_models.runtimes.upstream.completion_replies import Choice, Reply, row_for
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
        self.name, positions = self._chosen(self.client.document(self._models_path) or {})
        self.was_reached, self.is_leakgauge = True, self.client.is_leakgauge
        self._tokenizer = _tokenizer(options, positions)
        self.max_tokens = self._tokenizer.max_tokens if self._tokenizer else None
        self.fingerprint = digest(self.endpoint, self.name, self.max_tokens)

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
        texts, count = inputs[:, 0].tolist(), self.alternatives
        prompts = self._cut(texts)

        def send(new_tokens: int) -> Reply:
            asked = {"max_tokens": new_tokens, "echo": True, "logprobs": count, "temperature": 0}
            return self._post(prompts, asked)

        try:
            # Some servers must generate a token.
            reply = self._in_its_form([0, 1], send)
        except InputsRefused as refusal:
            hint = f" {NEEDS_ECHO}" * (self._form is None) + _IF_TOO_LONG * (not self._tokenizer)
            refusal.args = (f"{refusal}{hint}",)
            raise
        echoed = [self._tokens(choice, count) for choice in reply.choices]
        extra = sum(map(len, echoed)) - reply.usage.prompt_tokens if reply.usage else None
        new = self._form if extra is None else int(extra == len(echoed))
        if any(len(each) <= new or each[0].log_probability is not None for each in echoed):
            raise self._failure(f"did not score the prompt. {NEEDS_ECHO}")
        scored = [token for each in echoed for token in each[1:]]
        if scored and all(t.log_probability is None and not t.alternatives for t in scored):
            raise self._failure(f"gave no log-probabilities. {NEEDS_ECHO}")
        rows = [
            row_for(prompt, tokens[: len(tokens) - new], prompt != text)
            for prompt, text, tokens in zip(prompts, texts, echoed, strict=True)
        ]
        return {self.output: Answer(stacked(rows))}

    def complete(self, prompt: list[str], options: CompletionOptions) -> list[Completion]:
        """Sends each prompt alone, since a reply counts the tokens of all its prompts together."""
        asked, made = options.model_dump(exclude_none=True, exclude={"stop"}), []
        for each in prompt:
            reply = self._post([each], asked | ({"stop": options.stop} if options.stop else {}))
            (choice,), usage = reply.choices, reply.usage
            if usage is None:
                raise self._failure("did not say how many tokens it used.")
            tokens = None if options.logprobs is None else self._tokens(choice, options.logprobs)
            reason = "length" if choice.finish_reason == "length" else "stop"
            counts = usage.prompt_tokens, usage.completion_tokens
            made.append(Completion(choice.text, *counts, reason, tokens))
        return made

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
            raise self._failure(f"gave a malformed reply: {explain(error)}.") from None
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

    def _chosen(self, listing: Mapping[str, Any]) -> tuple[str, int | None]:
        """The model's name, and its context length if the server states one."""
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
        return name, length if isinstance(length, int) and length > 2 else None


def _tokenizer(options: ModelOptions, positions: int | None) -> "Tokenizer | None":
    if options.base is None:
        if options.context:
            raise LeakgaugeError("Cutting texts to a context needs a tokenizer. Give --base.")
        return None
    from leakgauge_models.runtimes.text.loading import tokenizer_of
    from leakgauge_models.runtimes.text.tokenizing import Tokenizer

    # A server keeps room for one new token.
    return Tokenizer(
        tokenizer_of([options.base], options), options.context, positions and positions - 1
    )
