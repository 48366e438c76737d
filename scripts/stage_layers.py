"""The import-linter contract for the stages, which it reads from their table."""

from typing import Any

from importlinter.contracts.layers import LayersContract

from components.core.stages import TABLE


class StagesContract(LayersContract):
    def __init__(self, name: str, session_options: Any, contract_options: Any) -> None:
        folders = sorted({(stage.package or stage.name).partition(".")[0] for stage in TABLE})
        layers = {"containers": ["components"], "layers": [" | ".join(folders), "core"]}
        super().__init__(name, session_options, contract_options | layers)
