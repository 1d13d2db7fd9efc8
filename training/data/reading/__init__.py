"""Users' own conversations, in the formats that they bring."""
