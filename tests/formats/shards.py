"""Single shards of a pack."""

import time

from fairseq_speech_ext.formats.digests import TICK_SECONDS
from fairseq_speech_ext.formats.packs.shard import Shard, read_entries, write_shard


def stored_records(path, records, *, by_column="", settle=True):
    """Write and open them. Without `settle`, the file is too new for any array to be marked."""
    fields = sorted({field for record in records for field in record} or "a")
    key, pages = write_shard(path, fields, records, by_column=by_column)
    time.sleep(TICK_SECONDS * settle)
    shard = Shard(path, fields, read_entries(path, pages).reshape(len(records), -1), key, pages)
    return [shard.record(position) for position in range(len(records))]
