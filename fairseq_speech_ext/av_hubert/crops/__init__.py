"""From face video to the mouth crops that AV-HuBERT reads."""
