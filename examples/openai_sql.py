"""A text-to-SQL script on the official OpenAI client. Two marked lines attach it to Seasoned.

pip install openai
python examples/openai_sql.py questions.jsonl database.sqlite [SEASONED_URL]
"""

import json
import os
import re
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from openai import OpenAI

questions, database, url = [*sys.argv[1:], "http://127.0.0.1:8000"][:3]
key = os.environ.get("SEASONED_API_KEY", "none")
client = OpenAI(base_url=f"{url}/v1", api_key=key)  # 1. The base URL.


def rows(query):
    with closing(sqlite3.connect(f"{Path(database).resolve().as_uri()}?mode=ro", uri=True)) as db:
        db.set_progress_handler(lambda: True, 10**7)  # Stops a runaway query.
        return set(db.execute(query))


tables = sorted(sql for (sql,) in rows("SELECT sql FROM sqlite_master WHERE type = 'table'"))
system = "Answer each question with one SQLite query and nothing else.\n\n" + "\n".join(tables)


def attempt(task):
    completion = client.chat.completions.create(
        model="gpt-4o-mini",
        messages=[
            {"role": "system", "content": system},
            {"role": "user", "content": task["input"]},
        ],
        temperature=0,
        max_tokens=160,
    )
    query = re.sub(r"```(sql)?", "", completion.choices[0].message.content or "").strip()
    try:
        right = rows(query) == rows(task["expected"])
    except sqlite3.Error:
        right = False
    score = {"id": completion.id, "reward": int(right), "correction": task["expected"]}
    client.post("/feedback", body=score, cast_to=object)  # 2. The outcome.
    return right


with ThreadPoolExecutor(16) as pool:
    results = list(pool.map(attempt, map(json.loads, Path(questions).read_text().splitlines())))
for start in range(0, len(results), 100):
    part = results[start : start + 100]
    print(f"Questions {start + 1} to {start + len(part)}: {sum(part) / len(part):.0%} right")
