import pytest

from actfuse_kernels.formulas import rows as formulas


@pytest.fixture
def unplanned(monkeypatch):
    """Each call of a row function plans afresh, and so sees a patched constant."""
    for formula in (formulas.SOFTMAX, formulas.LOG_SOFTMAX, formulas.LOGSUMEXP):
        monkeypatch.setattr(formula, "operation", formula._operation)
