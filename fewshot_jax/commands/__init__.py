"""The `fewshot` command and its subcommands."""
