"""Settings, URLs and the server. No rules live here."""
