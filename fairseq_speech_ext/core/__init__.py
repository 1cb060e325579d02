"""What all systems share."""

import logging

# While fairseq is imported, this module advertises a package that none of our tasks needs.
logging.getLogger("fairseq.tasks.text_to_speech").setLevel(logging.WARNING)
