"""A real model finishes a two-step tool task through each popular client, all on loopback.

    ./run bench agent_clients MODEL [PYTHON]

PYTHON belongs to an environment with openai, anthropic, ollama, openai-agents, pydantic-ai and llm.
Without it, the clients that are not installed here are skipped.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

TASK = "What is Alice's balance? Find her customer id first."
ASKED = [{"role": "user", "content": TASK}]
ID, BALANCE = "C-4821", "317"
MOST_ROUNDS = 5
OFFLINE = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
    "DO_NOT_TRACK": "1",
    "NO_PROXY": "127.0.0.1",
    "no_proxy": "127.0.0.1",
}

calls = []


def find_customer_id(name: str) -> str:
    """Find a customer's id by their name.

    Args:
        name: The customer's name
    """
    calls.append(name)
    return json.dumps({"customer_id": ID})


def get_balance(customer_id: str) -> str:
    """Get the balance of the customer with this id.

    Args:
        customer_id: An id that find_customer_id returned
    """
    calls.append(customer_id)
    return json.dumps({"balance": BALANCE} if customer_id == ID else {"error": "no such id"})


TOOLS = {tool.__name__: tool for tool in (find_customer_id, get_balance)}


def declared(schema_field):
    for name, tool in TOOLS.items():
        argument = tool.__code__.co_varnames[0]
        schema = {"type": "object", "properties": {argument: {"type": "string"}}}
        schema["required"] = [argument]
        yield {"name": name, "description": tool.__doc__.splitlines()[0], schema_field: schema}


def with_openai(url, model):
    from openai import OpenAI

    client, messages = OpenAI(base_url=url, api_key="unused"), list(ASKED)
    tools = [{"type": "function", "function": each} for each in declared("parameters")]
    for _ in range(MOST_ROUNDS):
        reply = client.chat.completions.create(model=model, messages=messages, tools=tools)
        messages.append(message := reply.choices[0].message)
        if not message.tool_calls:
            break
        for call in message.tool_calls:
            result = TOOLS[call.function.name](**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return message.content


def with_anthropic(url, model):
    from anthropic import Anthropic, beta_tool

    client = Anthropic(base_url=url.removesuffix("/v1"), api_key="unused")
    fields = {"model": model, "max_tokens": 256, "max_iterations": MOST_ROUNDS, "stream": True}
    tools = list(map(beta_tool, TOOLS.values()))
    runner = client.beta.messages.tool_runner(messages=ASKED, tools=tools, **fields)
    return runner.until_done().content[-1].text


def with_ollama(url, model):
    from ollama import Client

    client, messages = Client(url.removesuffix("/v1")), list(ASKED)
    for _ in range(MOST_ROUNDS):
        messages.append(message := client.chat(model, messages, tools=TOOLS.values()).message)
        if not message.tool_calls:
            break
        for name, arguments in (
            (c.function.name, c.function.arguments) for c in message.tool_calls
        ):
            messages.append(
                {"role": "tool", "tool_name": name, "content": TOOLS[name](**arguments)}
            )
    return message.content


def with_openai_agents(url, model):
    import asyncio

    import agents
    from openai import AsyncOpenAI

    async def streamed():
        responses = agents.OpenAIResponsesModel(model, AsyncOpenAI(base_url=url, api_key="unused"))
        tools = list(map(agents.function_tool, TOOLS.values()))
        agent = agents.Agent("Clerk", model=responses, tools=tools)
        run = agents.Runner.run_streamed(agent, TASK, max_turns=MOST_ROUNDS)
        async for _ in run.stream_events():
            pass
        return run.final_output

    agents.set_tracing_disabled(True)
    return asyncio.run(streamed())


def with_pydantic_ai(url, model):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    chat = OpenAIChatModel(model, provider=OpenAIProvider(base_url=url, api_key="unused"))
    return Agent(chat, tools=list(TOOLS.values())).run_sync(TASK).output


def with_llm(url, model):
    import llm

    entry = {"model_id": "local", "model_name": model, "api_base": url, "supports_tools": True}
    (llm.user_dir() / "extra-openai-models.yaml").write_text(json.dumps([entry]))
    return llm.get_model("local").chain(TASK, tools=list(TOOLS.values())).text()


CLIENTS = {
    "openai": with_openai,
    "anthropic": with_anthropic,
    "ollama": with_ollama,
    "openai-agents": with_openai_agents,
    "pydantic-ai": with_pydantic_ai,
    "llm": with_llm,
}


def run_client(name, url, model):
    try:
        answer = CLIENTS[name](url, model)
    except ModuleNotFoundError as error:
        print(f"skipped: {error}")
        return
    is_done = calls[:1] == ["Alice"] and calls[-1] == ID and BALANCE in answer
    print(f"{'done' if is_done else 'FAILED'}: called with {calls}, said {answer!r}")
    sys.exit(not is_done)


def main(model, python=sys.executable):
    from tests.support.serving import serve_command

    with tempfile.TemporaryDirectory() as home:
        os.environ["ELBOWROOM_HOME"] = home
        from elbowroom.chat.presets import Presets

        Presets().save("Greedy", {"temperature": 0})
        env, failures = os.environ | OFFLINE | {"LLM_USER_PATH": home}, 0
        with serve_command(model, "--preset", "Greedy") as (served, _):
            for name in CLIENTS:
                print(f"{name:15}", end="", flush=True)
                command = [python, "-P", __file__, "--client", name, served.url, Path(model).stem]
                failures += subprocess.call(command, env=env) != 0
    sys.exit(bool(failures))


if __name__ == "__main__":
    run_client(*sys.argv[2:]) if sys.argv[1:2] == ["--client"] else main(*sys.argv[1:])
