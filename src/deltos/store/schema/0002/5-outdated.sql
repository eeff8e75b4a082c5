-- The terms of each wording of a fact that has been corrected or retracted, or that has an end.
-- They find the facts that a text may repeat. This is derived from the records and can be rebuilt.
CREATE TABLE outdated_terms (
    term  TEXT NOT NULL,
    entry INTEGER NOT NULL,  -- the id of the fact's first active version with this wording
    total INTEGER NOT NULL,  -- how many terms that wording has
    PRIMARY KEY (term, entry)
) WITHOUT ROWID;
CREATE INDEX outdated_terms_by_entry ON outdated_terms (entry);

CREATE INDEX versions_with_an_end ON versions (subject)
    WHERE standing = 0 AND instr(details, '"valid_until"');
