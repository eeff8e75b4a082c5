name: deltos
version: 0.1.0
description: Long-term memory in one local SQLite file
