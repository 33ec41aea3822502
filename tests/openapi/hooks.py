"""What schemathesis has to know that a JSON Schema cannot say."""

from __future__ import annotations

import re
from typing import Any

import schemathesis
from schemathesis import Case, HookContext, Response
from schemathesis.openapi.checks import RejectedPositiveData

BEYOND_SCHEMA = re.compile(r"(budget\.)?max_duration: |older_than: |criteria: give at most")


@schemathesis.hook
def before_call(context: HookContext, case: Case[Any], kwargs: object) -> None:
    """Makes valid requests start real runs, and keeps waits short."""
    if not case.meta or not case.meta.generation.mode.is_positive:
        return
    operation = case.operation.definition.raw["operationId"]
    if operation == "startRun" and isinstance(case.body, dict):
        case.body["agent"] = "demo"
    elif operation == "waitForRun":
        case.query["seconds"] = 1


@schemathesis.hook
def filter_failure(
    context: HookContext, failure: object, case: Case[Any], response: Response
) -> bool:
    """A cursor is opaque, a duration has a grammar and a limit, and criteria must differ."""
    if not isinstance(failure, RejectedPositiveData) or response.status_code != 400:
        return True
    problem = response.json()
    return problem["code"] != "invalid_cursor" and not BEYOND_SCHEMA.match(problem["detail"])
