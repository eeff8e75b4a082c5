name: deltos
version: 0.2.0
description: Long-term memory in one local SQLite file
requires_hermes: ">=0.19.0"
provides_hooks: [transform_tool_result]
# Hermes installs this again after each update. Without it, Deltos searches by words.
python_dependencies: ["fastembed>=0.7,<1; sys_platform != 'android'"]
