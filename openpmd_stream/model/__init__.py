"""openPMD's meaning: series, iterations, records, the three encodings and producers' quirks."""
