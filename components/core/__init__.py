"""What the stages share. docs/architecture.md shows its layers."""
