"""OpenAI's endpoints, and llama-server's for reranking."""

from functools import partial

from starlette.requests import Request
from starlette.responses import Response

from elbowroom.server.embeddings import OpenAiEmbeddingBody, RerankBody
from elbowroom.server.model_registry import ListedModel
from elbowroom.server.openai.chat import ChatBody, CompletionBody
from elbowroom.server.openai.responses import ResponsesBody
from elbowroom.server.reply_writer import Json
from elbowroom.server.service import Endpoint, Service
from elbowroom.server.streaming import json_response


def posts(service: Service) -> dict[str, Endpoint]:
    async def count(request: Request) -> Response:
        tokens = await service.count(request, ResponsesBody)
        return json_response({"object": "response.input_tokens", "input_tokens": tokens})

    return {
        "/chat/completions": partial(service.generate, kind=ChatBody),
        "/completions": partial(service.generate, kind=CompletionBody),
        "/responses": partial(service.generate, kind=ResponsesBody),
        "/responses/input_tokens": count,
        "/embeddings": partial(service.embed, kind=OpenAiEmbeddingBody),
        **dict.fromkeys(("/rerank", "/reranking"), partial(service.embed, kind=RerankBody)),
    }


def model_list(models: list[ListedModel]) -> Json:
    return {"object": "list", "data": list(map(model_entry, models))}


def model_entry(model: ListedModel) -> Json:
    return {
        "id": model.name,
        "object": "model",
        "created": model.created,
        "owned_by": "elbowroom",
        "context_length": model.context,
        "max_context_length": model.info.trained_context or model.context,
        "capabilities": model.capabilities,
    }
