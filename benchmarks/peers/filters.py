"""The parameters that all routes share, as SQL."""

import re
from typing import Any

from question import Question
from store import Store

Json = dict[str, Any]


def where(store: Store, question: Question, *more: str, look_back: int = 0) -> str:
    conditions = list(more)
    if question.get("from"):
        conditions.append(f"time >= {store.instant(question.time('from') - look_back)}")
    if question.get("to"):
        conditions.append(f"time < {store.instant(question.time('to'))}")
    if service := question.get("service"):
        conditions.append(f"service = {store.text(service)}")
    for condition in question.all("attr"):
        if not (match := re.fullmatch(r"([^=!<>]+)=(.+)", condition)):
            raise NotImplementedError(f"attr={condition}")
        key, value = match.groups()
        # Whoever writes the SQL knows where a key lives. The profiles' are on the record.
        conditions.append(f"{store.attribute('attributes', key)} = {store.text(value)}")
    return "WHERE " + " AND ".join(conditions or ["true"])
