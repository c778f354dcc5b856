"""langchain_user.py CHAT_URL EMBEDDINGS_URL QUESTION: prints what LangChain gets, as JSON."""

import json
import sys

import pydantic
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_openai import ChatOpenAI, OpenAIEmbeddings


class Weather(pydantic.BaseModel):
    """Tells the weather in a city."""

    city: str = pydantic.Field(max_length=12)


chat_url, embeddings_url, question = sys.argv[1:]
chat = ChatOpenAI(base_url=chat_url, api_key="none", model="m")
asked = HumanMessage("How is the weather in Oslo?")
call = chat.bind_tools([Weather], tool_choice="Weather").invoke([asked])
result = ToolMessage("4 degrees", tool_call_id=call.tool_calls[0]["id"])
embedder = OpenAIEmbeddings(
    base_url=embeddings_url, api_key="none", model="m", check_embedding_ctx_length=False
)
seen = {
    "whole": chat.invoke(question).content,
    "streamed": "".join(chunk.content for chunk in chat.stream(question)),
    "call": call.tool_calls[0],
    "after": chat.bind_tools([Weather]).invoke([asked, call, result], max_tokens=20).usage_metadata,
    "parsed": chat.with_structured_output(Weather).invoke([asked]).model_dump(),
    "vectors": embedder.embed_documents(["a cat", "a dog"]),
}
print(json.dumps(seen))
