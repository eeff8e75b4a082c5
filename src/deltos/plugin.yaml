name: deltos
version: 0.2.0
description: Long-term memory in one local SQLite file
