"""What it means when a model stops before its answer is whole. No I/O."""

from pydantic_ai.messages import ModelResponse

from meshpost.errors import MeshpostError
from meshpost.text import flattened
from node.agents.model_runner.clipping import clip
from node.agents.model_runner.provider import MAX_ERROR, TooLong
from scheduler.config.model_spec import MAX_CONTEXT, MIN_CONTEXT, ModelSpec


class StoppedEarly(MeshpostError):
    """The model refused, or its answer is not whole."""


def failure(answer: ModelResponse, spec: ModelSpec) -> MeshpostError | None:
    """None if the turn can go on. It can after a cut call, since the model is told of that."""
    model, details = f"{spec.provider}:{spec.name}", answer.provider_details or {}
    if answer.finish_reason == "content_filter":
        said = clip(flattened(details.get("refusal") or answer.text), MAX_ERROR).rstrip(".")
        return StoppedEarly(
            f"{model} refused to answer: {said or 'it gave no reason'}. Ask in other words. If it "
            "refuses all mail, start afresh with `meshpost agents forget`."
        )
    if answer.finish_reason == "error" or answer.state != "complete":
        why = details.get("finish_reason") or answer.state
        return StoppedEarly(f"{model} did not finish its answer ({why}). Check the provider.")
    if answer.finish_reason != "length" or answer.tool_calls:
        return None
    what = "was cut off" if (answer.text or "").strip() else "wrote no answer before it was cut off"
    problem = (
        f"{model} {what}, after {answer.usage.output_tokens:,} tokens of text and reasoning. "
        "Ask for less, or raise the model's maxOutputTokens or its server's context."
    )
    if _filled_the_context(answer, spec):
        return TooLong(problem, answer.usage.total_tokens)
    return StoppedEarly(problem)


def note(answer: ModelResponse) -> str:
    """Its text, marked if that is not all."""
    text = (answer.text or "").strip()
    if answer.finish_reason == "length":
        return f"{text}\n[Cut short by the limit on output.]"
    return text


def _filled_the_context(answer: ModelResponse, spec: ModelSpec) -> bool:
    """Chat servers have one word for both limits. There, a long input and a short output tell."""
    reason, used = (answer.provider_details or {}).get("finish_reason"), answer.usage
    had_more = used.output_tokens < min(used.input_tokens, spec.max_output_tokens or MAX_CONTEXT)
    return reason == "model_context_window_exceeded" or (
        reason == "length" and had_more and used.total_tokens >= MIN_CONTEXT
    )
