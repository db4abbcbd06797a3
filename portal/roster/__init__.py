"""A spreadsheet of people: `sheets` makes cells of its bytes, `people` reads them, `changes` compares with the lab."""
