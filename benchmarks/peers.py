"""mem0 and LangMem, in process, with their embedded stores and the same stubs as Seasoned.

Each is installed in an environment of its own under the work folder, where this file then runs.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from benchmarks.stubs import DIMENSIONS, embed

PACKAGES = {
    "mem0": ["mem0ai==2.2.1"],
    "langmem": ["langmem==0.0.30", "orjson", "numpy"],
    "litellm": ["litellm[proxy]==1.108.22"],
}


def installed(peer, work):
    """The Python of the peer's own environment."""
    python = work / peer / "bin" / "python"
    if not (work / peer / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", work / peer], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *PACKAGES[peer]], check=True)
        (work / peer / "installed").touch()
    return python


def measure(peer, work, **job):
    quiet = {"MEM0_TELEMETRY": "False", "MEM0_DIR": str(work / peer), "LANGSMITH_TRACING": "false"}
    done = subprocess.run(
        [installed(peer, work), "-m", "benchmarks.peers", peer],
        input=json.dumps(job).encode(),
        capture_output=True,
        cwd=Path(__file__).parents[1],
        env=os.environ | quiet | {"OPENAI_API_KEY": "none"},
    )
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout.splitlines()[-1])


def fact():
    return f"A fact that was noted at {time.time_ns()}."


class Mem0:
    def __init__(self, folder):
        from mem0 import Memory

        store = {"path": folder, "embedding_model_dims": DIMENSIONS, "on_disk": True}
        config = {"vector_store": {"provider": "qdrant", "config": store}}
        self._memory = Memory.from_config(config | {"history_db_path": f"{folder}/history.db"})
        self._memory.embedding_model = self._memory.llm = self

    def embed(self, text, memory_action=None):
        return embed(text).tolist()

    def embed_batch(self, texts, memory_action=None):
        return [self.embed(text) for text in texts]

    def generate_response(self, *_, **__):
        return json.dumps({"memory": [{"id": "0", "text": fact()}], "facts": [fact()]})

    def fill(self, texts):
        from uuid import uuid4

        payloads = [{"data": text, "user_id": "u"} for text in texts]
        ids = [str(uuid4()) for _ in texts]
        self._memory.vector_store.insert(self.embed_batch(texts), payloads, ids)

    def read(self, text):
        assert self._memory.search(text, filters={"user_id": "u"}, top_k=5)["results"]

    def write(self, messages):
        assert self._memory.add(messages, user_id="u")["results"]


class LangMem:
    def __init__(self, folder):
        from langchain_core.language_models import BaseChatModel
        from langchain_core.messages import AIMessage
        from langchain_core.outputs import ChatGeneration, ChatResult
        from langgraph.store.memory import InMemoryStore
        from langmem import create_memory_store_manager

        class Model(BaseChatModel):
            _llm_type = "stub"

            def bind_tools(self, tools, **_):
                return self

            def _generate(self, messages, **_):
                call = {"name": "Memory", "args": {"content": fact()}, "id": str(time.time_ns())}
                reply = AIMessage("", tool_calls=[call])
                return ChatResult(generations=[ChatGeneration(message=reply)])

        index = {"dims": DIMENSIONS, "embed": lambda texts: [embed(t).tolist() for t in texts]}
        self._store = InMemoryStore(index=index)
        self._manager = create_memory_store_manager(Model(), namespace=("m",), store=self._store)

    def fill(self, texts):
        for number, text in enumerate(texts):
            self._store.put(("m",), str(number), {"kind": "Memory", "content": {"content": text}})

    def read(self, text):
        assert self._store.search(("m",), query=text, limit=5)

    def write(self, messages):
        assert self._manager.invoke({"messages": messages})


def _cycles(peer, runs, clients):
    def cycle(run):
        try:
            peer.read(run["input"])
            peer.write(run["messages"])
        except Exception:
            return False
        return True

    began = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        done = sum(pool.map(cycle, runs))
    return {"per_second": done / (time.perf_counter() - began), "failed": len(runs) - done}


def _read_milliseconds(peer, text):
    began = time.perf_counter()
    peer.read(text)
    return 1000 * (time.perf_counter() - began)


if __name__ == "__main__":
    job = json.load(sys.stdin)
    with tempfile.TemporaryDirectory() as folder:
        peer = {"mem0": Mem0, "langmem": LangMem}[sys.argv[1]](folder)
        peer.fill(job["memories"])
        if "runs" in job:
            print(json.dumps(_cycles(peer, job["runs"], job["clients"])))
        else:
            print(median(_read_milliseconds(peer, text) for text in job["queries"]))
