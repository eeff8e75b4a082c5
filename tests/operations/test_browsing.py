"""The operations behind the inspector. tests/interfaces/web checks the pages that they fill."""

import pytest

from deltos.model.errors import Forbidden
from deltos.operations import browsing, reasons, transcripts
from deltos.operations.base import Operation

BROWSING = [
    each
    for module in (browsing, reasons, transcripts)
    for each in vars(module).values()
    if isinstance(each, Operation) and each.run.__module__ == module.__name__
]


@pytest.mark.parametrize("operation", BROWSING, ids=lambda each: each.name)
def test_only_the_operator_may_browse(memory, operation):
    memory.run("peer add", id="ben")
    with pytest.raises(Forbidden, match="only the operator"):
        operation(memory._ctx.as_peer("ben"))
