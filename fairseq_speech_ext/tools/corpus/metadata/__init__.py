"""Tables of any format that give recordings their text, speaker and split."""
