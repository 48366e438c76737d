"""The import-linter contract for the stages, which it reads from their table."""

from typing import Any

from importlinter.contracts.layers import LayersContract

from components.core.stages import STAGES


class StagesContract(LayersContract):
    def __init__(self, name: str, session_options: Any, contract_options: Any) -> None:
        layers = {"containers": ["components"], "layers": [" | ".join(STAGES), "core"]}
        super().__init__(name, session_options, contract_options | layers)
