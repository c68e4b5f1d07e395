"""The report in its four formats. All are made from `figures`, so they cannot differ."""
