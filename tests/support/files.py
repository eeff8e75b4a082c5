def files_holding(word, *folders):
    """Every file under `folders` whose bytes hold `word`, in any case.

    Reading a database file drops this process's locks on it, so look last.
    """
    needle = word.lower().encode()
    paths = (path for folder in folders for path in folder.rglob("*") if path.is_file())
    return [path.name for path in paths if needle in path.read_bytes().lower()]
