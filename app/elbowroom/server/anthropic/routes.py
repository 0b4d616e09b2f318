"""Anthropic's endpoints."""

from datetime import UTC, datetime
from functools import partial

from starlette.requests import Request
from starlette.responses import Response

from elbowroom.server.anthropic.messages import MessagesBody
from elbowroom.server.model_registry import ListedModel
from elbowroom.server.reply_writer import Json
from elbowroom.server.service import Endpoint, Service
from elbowroom.server.streaming import json_response


def posts(service: Service) -> dict[str, Endpoint]:
    async def count(request: Request) -> Response:
        return json_response({"input_tokens": await service.count(request, MessagesBody)})

    return {
        "/messages": partial(service.generate, kind=MessagesBody),
        "/messages/count_tokens": count,
    }


def model_list(models: list[ListedModel]) -> Json:
    models = [model for model in models if model.info.can_chat]  # this API has only chat
    first, last = (models[0].name, models[-1].name) if models else (None, None)
    entries = list(map(model_entry, models))
    return {"data": entries, "has_more": False, "first_id": first, "last_id": last}


def model_entry(model: ListedModel) -> Json:
    return {
        "type": "model",
        "id": model.name,
        "display_name": model.name,
        "created_at": datetime.fromtimestamp(model.created, UTC).isoformat(),
        "lifecycle": "active",
        "max_input_tokens": model.context,
    }
