"""Model graphs: files, scopes, matching, checking, rewriting and lifting."""
